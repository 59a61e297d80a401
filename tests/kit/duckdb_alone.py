"""Runs SQL through DuckDB's own Iceberg reader, in a process that never imports runreel."""

import json

from tests.kit.commands import cli, script, spawn

_PROGRAM = """
    import importlib.resources, json, os, sys, duckdb
    db = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name in ("httpfs", "avro", "iceberg"):
        folder = importlib.resources.files(f"duckdb_extension_{name}")
        db.load_extension(str(next(folder.rglob("*.duckdb_extension"))))
    db.execute(f'''CREATE SECRET (TYPE s3, KEY_ID '{os.environ["AWS_ACCESS_KEY_ID"]}',
        SECRET '{os.environ["AWS_SECRET_ACCESS_KEY"]}', URL_STYLE 'path', USE_SSL false,
        REGION 'us-east-1', ENDPOINT '{os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")}')''')
    for name, location in json.loads(sys.argv[2]).items():
        db.execute(f"CREATE VIEW {name} AS FROM iceberg_scan('{location}')")
    print(json.dumps(db.execute(sys.argv[1]).fetchall()))
    assert "runreel" not in sys.modules
"""


def duckdb_alone(query, locations=None):
    """`locations` has each table's metadata file; by default, those that `status` names."""
    if locations is None:
        named = {row["name"]: row["detail"] for row in cli("status", "--json").rows}
        locations = {name: named[name] for name in ("runs", "steps")}
    done = spawn(*script("alone.py", _PROGRAM), query, json.dumps(locations))
    assert done.status == 0, done.err
    return [tuple(row) for row in json.loads(done.out)]
