"""The catalog, the files and the commits of the Iceberg tables: all that imports PyIceberg.

Code outside this folder takes the two types that it passes around from here.
"""

from pyiceberg.manifest import DataFile
from pyiceberg.table import Table

__all__ = ["DataFile", "Table"]
