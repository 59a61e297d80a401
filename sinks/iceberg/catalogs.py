"""Connects to an Iceberg catalog that other machines may be opening at the same moment."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, cast

from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.exceptions import NamespaceAlreadyExistsError
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadata
from sqlalchemy import bindparam, select
from sqlalchemy.exc import IntegrityError, ProgrammingError

from runreel.errors import RunreelError, first_line, needs_extra
from runreel.kafka.mask_secrets import without_secrets
from runreel.sinks.iceberg.file_io import CachingFileIO

_ATTEMPTS = 4  # a rival can be first to each of the catalog's two tables
_OF_TABLES = ("runreel.", "write.", "commit.", "history.")


def connect(given: Mapping[str, str]) -> Catalog:
    properties = _for_postgres(given) if given.get("uri", "").startswith("postgres") else given
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            return cast(Catalog, _thrifty(load_catalog("runreel", **properties)))
        except (IntegrityError, ProgrammingError):
            # Whoever finds a SQL catalog empty makes its tables, and all but one of them fail.
            if attempt == _ATTEMPTS:
                raise
        except ValueError as error:
            said = without_secrets(first_line(error), given)
            raise RunreelError(f"the catalog settings are wrong: {said}") from None
    raise AssertionError


def ensure_namespace(catalog: Catalog, namespace: str) -> None:
    try:
        catalog.create_namespace_if_not_exists(namespace)
    except (NamespaceAlreadyExistsError, IntegrityError):
        if not catalog.namespace_exists(namespace):
            raise


def _thrifty(catalog: Any) -> Any:
    """PyIceberg would connect to S3 and parse a table's metadata anew each time it is loaded.

    The catalog is still asked every time which metadata file is current. Those never change.
    """
    load_io, convert = catalog._load_file_io, getattr(catalog, "_convert_orm_to_iceberg", None)

    @lru_cache(8)
    def shared(properties: frozenset[tuple[str, Any]]) -> FileIO:
        return CachingFileIO(dict(properties))

    def file_io(properties: Any = None, location: str | None = None) -> FileIO:
        usual: FileIO = load_io(properties or {}, location)
        if type(usual) is not PyArrowFileIO:
            return usual
        # A table's own properties have its offsets, which change with every commit.
        given = usual.properties.items()
        lasting = ((k, v) for k, v in given if isinstance(v, str) and not k.startswith(_OF_TABLES))
        return shared(frozenset(lasting))

    @lru_cache(16)
    def metadata_at(location: str) -> TableMetadata:
        return FromInputFile.table_metadata(file_io({}, location).new_input(location))

    def table(row: Any) -> Table:
        if not (location := row.metadata_location):
            return convert(row)  # type: ignore[misc, no-any-return]
        metadata = metadata_at(location)
        name = (*Catalog.identifier_to_tuple(row.table_namespace), row.table_name)
        return Table(name, metadata, location, file_io(metadata.properties, location), catalog)

    catalog._load_file_io = file_io
    if convert:  # a SQL catalog
        catalog.load_table = _loader(catalog, table)
        catalog._convert_orm_to_iceberg = table
    return catalog


def _loader(catalog: Any, table: Callable[[Any], Table]) -> Callable[[Any], Table]:
    """`load_table` with its statement built once, since building it costs more than running it."""
    from pyiceberg.catalog.sql import IcebergTables as Row

    usual: Callable[[Any], Table] = catalog.load_table
    kind = catalog._iceberg_type_filter()
    statement = select(Row.table_namespace, Row.table_name, Row.metadata_location).where(
        Row.catalog_name == catalog.name,
        Row.table_namespace == bindparam("namespace"),
        Row.table_name == bindparam("name"),
        *([] if kind is None else [kind]),
    )

    def load(identifier: Any) -> Table:
        namespace = Catalog.namespace_to_string(Catalog.namespace_from(identifier))
        wanted = {"namespace": namespace, "name": Catalog.table_name_from(identifier)}
        with catalog.engine.connect() as connection:
            row = connection.execute(statement, wanted).first()
        return table(row) if row and row.metadata_location else usual(identifier)

    return load


def _for_postgres(given: Mapping[str, str]) -> dict[str, str]:
    if re.search(r"://[^:/]*:.*@.*@", given["uri"]):  # part of it would be looked up as a host
        raise RunreelError("the catalog's uri has an @ in its password; write it as %40")
    # SQLAlchemy's own choice of driver is not the one that the extra installs.
    uri = re.sub(r"^postgres(ql)?://", "postgresql+psycopg2://", given["uri"])
    if uri.startswith("postgresql+psycopg2://"):
        with needs_extra("a Postgres catalog"):
            import psycopg2  # type: ignore[import-untyped]  # noqa: F401
        if "connect_timeout=" not in uri:  # libpq would wait for ever
            uri += ("&" if "?" in uri.rpartition("@")[2] else "?") + "connect_timeout=10"
    return {"pool_pre_ping": "true", **given, "uri": uri}
