"""The catalog, the files and the commits of the Iceberg tables."""
