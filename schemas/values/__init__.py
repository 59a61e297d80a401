"""Typed values: Python values as JSON that keeps their types, with no pickle.

What JSON can hold is written as itself. Anything else is an object whose "$" key names its form;
docs/wire.md lists the forms.
"""

from runreel.schemas.values.classes import UnknownClass
from runreel.schemas.values.reading import Description, NotRecorded, decode
from runreel.schemas.values.views import canonical, plain, text
from runreel.schemas.values.writing import Encoded, encode

__all__ = [
    "Description",
    "Encoded",
    "NotRecorded",
    "UnknownClass",
    "canonical",
    "decode",
    "encode",
    "plain",
    "text",
]
