"""Checks the storage, the catalog and the tables' files."""

import ipaddress
import os
import tempfile
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import sqlalchemy
from botocore.exceptions import ClientError

from runreel.errors import RunreelError, needs_extra
from runreel.infra.doctor.disk import try_folder
from runreel.infra.doctor.findings import Finding, fault, ok, size, warning
from runreel.settings import MIB, Settings
from runreel.sinks.iceberg import Table
from runreel.sinks.iceberg.lake import Lake
from runreel.sinks.tables import SCHEMAS

_SMALL_BYTES = 4 * MIB
_MANY = 200


def examine(settings: Settings) -> Iterator[Finding]:
    """Try the storage and the catalog, and count the tables' small files."""
    lake = Lake(settings)
    stored = _of_storage(lake)
    if stored:
        yield stored
    try:
        with lake.explained(), needs_extra("this catalog"):
            tables = yield from _of_catalog(
                lake, settings, readable=not stored or stored.level != "fault"
            )
    except RunreelError as error:
        yield fault("catalog", str(error), "check `catalog`, and that its server is running")
        return
    if not stored:
        yield _of_table_storage(lake, tables)
    with lake.explained():
        yield from map(_of_files, tables)


def _of_storage(lake: Lake) -> Finding | None:
    """None where only the catalog knows how to reach it."""
    try:
        with lake.explained():
            if lake.location.startswith("file://"):
                try_folder(Path(lake.location.removeprefix("file://")))
            elif not lake.on_s3:
                return None
            elif not _try_bucket(lake):
                advice = "the first writer creates it; if there has been one, check `warehouse`"
                return warning("warehouse", f"the bucket of {lake.location} is missing", advice)
    except RunreelError as error:
        advice = "check `warehouse`, its server, and the right to write, read, list and delete"
        return fault("warehouse", str(error), advice)
    return ok("warehouse", f"wrote, read and deleted a file for {lake.location}")


def _try_bucket(lake: Lake) -> bool:
    client, address = lake.s3_client(), urlsplit(lake.location)
    bucket, key = address.netloc, f"{address.path}/{_probe_name()}".lstrip("/")
    try:  # first, since some servers make a missing bucket when it is written to
        client.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1)
    except ClientError as error:
        if error.response["Error"]["Code"] == "NoSuchBucket":
            return False
        raise
    client.put_object(Bucket=bucket, Key=key, Body=key.encode())
    try:
        _expect(client.get_object(Bucket=bucket, Key=key)["Body"].read(), key)
    finally:
        client.delete_object(Bucket=bucket, Key=key)
    return True


def _of_table_storage(lake: Lake, tables: list[Table]) -> Finding:
    if not tables:
        detail = f"{lake.location} was not tried, since the catalog has no table there yet"
        return warning("warehouse", detail, "run this again once the sink has started")
    io, path = tables[0].io, f"{tables[0].location()}/{_probe_name()}"
    with lake.explained():
        with io.new_output(path).create() as output:
            output.write(path.encode())
        try:
            with io.new_input(path).open() as written:
                _expect(written.read(len(path.encode())), path)
        finally:
            io.delete(path)
    return ok("warehouse", f"wrote, read and deleted a file in {tables[0].location()}")


def _probe_name() -> str:
    return f"runreel-doctor-{os.urandom(8).hex()}"


def _expect(read: bytes, written: str) -> None:
    if read != written.encode():
        raise OSError("a file did not read back as it was written")


def _of_catalog(
    lake: Lake, settings: Settings, readable: bool
) -> Generator[Finding, None, list[Table]]:
    catalog = dict(settings.catalog)
    kind = catalog.get("type", "rest" if catalog.get("uri", "").startswith("http") else "sql")
    name = f"the {kind} catalog"
    if kind == "sql":
        catalog.setdefault("uri", f"sqlite:///{lake.default_catalog()}")
        catalog["type"] = "sql"
        url = sqlalchemy.make_url(catalog["uri"])
        place = "/".join(filter(None, (url.host, url.database)))  # never the password
        name = f"{url.get_backend_name()} at {place}"
        if url.get_backend_name() == "sqlite" and _is_remote(settings.kafka):
            detail = f"the catalog is {name}, but Kafka is on another machine"
            yield warning("catalog", detail, "only this machine sees its tables; use Postgres")
        if not _has_catalog_tables(url):  # opening it would make them
            yield ok("catalog", f"{name}; nothing stored yet")
            return []
    if not readable:
        detail = f"the tables in {name} were not opened"
        yield warning("catalog", detail, "correct the warehouse first")
        return []
    with tempfile.TemporaryDirectory() as home:  # for the lock file that opening leaves
        opened = Lake(replace(settings, home=Path(home), warehouse=lake.location, catalog=catalog))
        tables = {each: table for each in SCHEMAS if (table := opened.table(each))}
    yield ok("catalog", f"{name}; {', '.join(tables) or 'nothing stored yet'}")
    return list(tables.values())


def _has_catalog_tables(url: sqlalchemy.URL) -> bool:
    if url.get_backend_name() == "sqlite" and not Path(url.database or "").is_file():
        try_folder(Path(url.database or "").absolute().parent)
        return False
    engine = sqlalchemy.create_engine(url)
    try:
        return sqlalchemy.inspect(engine).has_table("iceberg_tables")
    finally:
        engine.dispose()


def _is_remote(brokers: str | None) -> bool:
    def is_local(broker: str) -> bool:
        with suppress(ValueError):
            host = urlsplit(f"//{broker.strip().rpartition('://')[2]}").hostname or ""
            return host == "localhost" or ipaddress.ip_address(host).is_loopback
        return False

    return brokers is not None and not all(map(is_local, brokers.split(",")))


def _of_files(table: Table) -> Finding:
    name, snapshot = table.name()[-1], table.current_snapshot()
    if snapshot is None:
        return ok("files", f"{name} is empty")
    advice = "run `runreel maintain`, and see that the sink's own passes succeed"
    if (manifests := len(snapshot.manifests(table.io))) > _MANY:  # too many to read in time
        return warning("files", f"{name} has {manifests:,} manifests", advice)
    files = [task.file for task in table.scan().plan_files()]
    small = [file for file in files if file.file_size_in_bytes < _SMALL_BYTES]
    total = sum(file.file_size_in_bytes for file in files)
    detail = f"{name} has {size(total)}; files: {len(files):,}"
    # A quiet day's partition is one small file however well it is kept.
    if len(small) - len({repr(file.partition) for file in small}) > _MANY:
        return warning("files", f"{detail}, of which {len(small):,} are small", advice)
    return ok("files", detail)
