"""One reading of the S3 settings, which boto3, PyArrow and DuckDB are all given."""
