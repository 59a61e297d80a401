"""Opens the Iceberg catalog and its tables, and makes their bucket."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pyiceberg.catalog import Catalog
from pyiceberg.exceptions import CommitFailedException, NoSuchNamespaceError, NoSuchTableError
from pyiceberg.table import Table

from runreel.errors import RunreelError, first_line
from runreel.kafka.mask_secrets import without_secrets
from runreel.locks import locked
from runreel.settings import WarehouseSettings, fingerprint
from runreel.sinks import tables
from runreel.sinks.iceberg import catalogs, file_io
from runreel.sinks.iceberg.catalogs.creation import create_table
from runreel.sinks.s3 import clients as s3_clients
from runreel.sinks.s3 import properties as s3
from runreel.sinks.s3.access import S3Access

# Where errors of the storage and the catalog come from, as opposed to faults of our own.
_OUTSIDE = ("botocore", "psycopg2", "pyiceberg", "requests", "sqlalchemy")


class Lake:
    """The tables of one warehouse and namespace: loads them, and creates them on first use.

    It connects when it is first used, and again when its credentials are renewed.
    """

    def __init__(self, settings: WarehouseSettings) -> None:
        self.settings = settings
        named, is_rest = settings.catalog.get("warehouse"), catalogs.is_rest(settings.catalog)
        # A REST catalog may know its warehouse by a name, while `warehouse` says where files are.
        self._name = named if is_rest and "://" not in (named or "://") else None
        location = (None if self._name else named) or settings.warehouse
        if not location and is_rest:
            raise RunreelError("a REST catalog needs `warehouse` too, to say where its files are")
        location = location or str(settings.home / "warehouse")
        if "://" not in location and settings.catalog.get("type", "sql") == "sql":
            location = f"file://{Path(location).expanduser().absolute()}"
        self.location = location.rstrip("/")
        self._catalog: Catalog | None = None
        self._opened_with: dict[str, str] | None = None

    @property
    def on_s3(self) -> bool:
        """Whether the tables' files are in a bucket, and so need credentials."""
        return self.location.startswith("s3://")

    def table(self, name: str) -> Table | None:
        """The table as it is now, from the catalog. None if nothing was ever written to it."""
        try:
            table = self._open().load_table((self.settings.namespace, name))
        except (NoSuchTableError, NoSuchNamespaceError):
            return None
        if int(table.properties.get(tables.FORMAT_PROPERTY, 1)) > tables.FORMAT_VERSION:
            raise RunreelError(f"the table {name} was written by a newer runreel; upgrade this one")
        return table

    def reach(self) -> None:
        """Raises unless the catalog and the storage both answer. `table` may ask only the first."""
        if table := self.table("runs"):
            table.io.new_input(table.metadata_location).exists()

    def create(self, name: str) -> Table:
        """The table, made first with its bucket and namespace, or given new columns, if need be."""
        if table := self.table(name):
            columns = set(table.schema().column_names)
            if not columns.issuperset(tables.SCHEMAS[name].names):
                with suppress(CommitFailedException), table.update_schema() as update:
                    update.union_by_name(tables.SCHEMAS[name])
            elif stray := tables.stray_properties(table.properties, columns):
                # A KeyError means that another writer has just removed them.
                with suppress(CommitFailedException, KeyError), table.transaction() as change:
                    change.remove_properties(*stray)
            else:
                return table
            return self.create(name)
        catalog, identifier = self._open(), (self.settings.namespace, name)
        if self.on_s3:
            self.create_bucket()
        create_table(
            catalog, identifier, tables.SCHEMAS[name], tables.properties(name), self.location
        )
        return catalog.load_table(identifier)

    def create_bucket(self) -> None:
        """Create the warehouse's bucket, if S3 says that it does not exist."""
        from botocore.exceptions import ClientError

        client, bucket = self.s3_client(), urlsplit(self.location).netloc
        try:
            client.head_bucket(Bucket=bucket)
        except ClientError as error:
            if error.response["Error"]["Code"] not in ("404", "NoSuchBucket"):
                return  # a role may be allowed to write objects and not to ask about the bucket
            region = client.meta.region_name
            place = {"CreateBucketConfiguration": {"LocationConstraint": region}}
            taken = client.exceptions.BucketAlreadyOwnedByYou, client.exceptions.BucketAlreadyExists
            with suppress(*taken):  # by another writer; if by a stranger, the first write says so
                client.create_bucket(Bucket=bucket, **({} if region == "us-east-1" else place))

    def s3_client(self) -> Any:
        """A boto3 client for a quick look at the warehouse's store: it retries only once."""
        return s3_clients.boto3_client(self.s3_properties() | {s3.NUM_RETRIES: "1"})

    def s3_properties(self) -> dict[str, str]:
        """How to reach the store now: the catalog's `s3.` properties, completed by `S3Access`.

        It may block to renew keys. Raises RunreelError for a property that cannot be honoured.
        """
        if self.on_s3:
            return self._access.properties()
        if self.settings.catalog.get(s3.ENCRYPTION):
            raise RunreelError(f"{s3.ENCRYPTION} needs a warehouse that begins with s3://")
        return {k: v for k, v in self.settings.catalog.items() if k.startswith("s3.")}

    def file_properties(self) -> dict[str, Any]:
        """The properties with which PyIceberg is to reach the tables' files now."""
        given = self.settings.catalog
        if not self.on_s3:
            return {**given, **self.s3_properties()}
        return file_io.properties_for(self._access, given)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn a fault of the storage or the catalog into a RunreelError with no secret in it."""
        try:
            yield
        except Exception as error:
            if not is_outside(error):
                raise
            said = f"cannot use the warehouse at {self.location}: {first_line(error)}"
            hidden = without_secrets(said, self.settings.catalog)
            raise RunreelError(hidden) from (error if hidden == said else None)

    @cached_property
    def _access(self) -> S3Access:
        return S3Access(self.settings.catalog, urlsplit(self.location).netloc)

    def _open(self) -> Catalog:
        properties = self.file_properties() | {"warehouse": self._name or self.location}
        if self._catalog is None or properties != self._opened_with:
            self._opened_with = dict(properties)
            if "uri" not in properties and properties.setdefault("type", "sql") == "sql":
                properties["uri"] = f"sqlite:///{self.default_catalog()}?timeout=30"
            with locked(self.settings.home / "catalog.lock"):
                self._catalog = catalogs.connect(properties)
        return self._catalog

    def default_catalog(self) -> Path:
        """The path of the SQLite catalog. Each warehouse has its own, or would find another's."""
        suffix = f"-{fingerprint(self.location)}" if self.settings.warehouse else ""
        return self.settings.home / f"catalog{suffix}.db"


def is_outside(error: Exception) -> bool:
    """Whether the storage or the catalog raised the error, and not a fault of our own."""
    return (
        isinstance(error, OSError | CommitFailedException)
        or type(error).__module__.partition(".")[0] in _OUTSIDE
    )
