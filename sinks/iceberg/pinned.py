"""The tables as they were at one moment, for a machine that reaches the storage but no catalog."""

from collections.abc import Iterable, Mapping

from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io import load_file_io
from pyiceberg.table import StaticTable, Table
from pyiceberg.table.metadata import TableMetadataUtil

from runreel.settings import WarehouseSettings
from runreel.sinks.iceberg.lake import Lake
from runreel.sinks.s3.properties import KEYS

Pins = Mapping[str, tuple[str, str, Mapping[str, str]]]
"""Table -> where its metadata was, that metadata as JSON, and how to reach its files."""


def pin(lake: Lake, names: Iterable[str]) -> Pins:
    """Capture these tables as they are now, in a form that can be sent to another machine.

    It holds the metadata itself, since that file is deleted after some more commits. Keys stay
    behind: the other machine has the same settings, or a role of its own.
    """
    with lake.explained():
        own = lake.file_properties()
        tables = {name: table for name in names if (table := lake.table(name))}
    return {
        name: (
            table.metadata_location,
            table.metadata.model_dump_json(),
            _from_catalog(table.io.properties, own),
        )
        for name, table in tables.items()
    }


def _from_catalog(properties: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """The `s3.` properties that the catalog added or changed."""
    names = {name for name in properties if name.startswith("s3.")} - set(KEYS)
    return {name: properties[name] for name in names if properties[name] != own.get(name)}


class PinnedLake(Lake):
    """A read-only lake that serves the tables that `pin` captured, and asks no catalog."""

    def __init__(self, settings: WarehouseSettings, pins: Pins) -> None:
        super().__init__(settings)
        self._pins = pins
        self._tables: dict[str, Table] = {}
        self._keys: dict[str, str] = {}

    def table(self, name: str) -> Table | None:
        """The table as it was pinned. None if it was not."""
        if name not in self._pins:
            return None
        if (keys := self.s3_properties()) != self._keys:  # they were renewed
            self._keys, self._tables = keys, {}
        if name not in self._tables:
            location, metadata, given = self._pins[name]
            properties = {**self.file_properties(), **given}
            self._tables[name] = StaticTable(
                (self.settings.namespace, name),
                TableMetadataUtil.parse_raw(metadata),
                location,
                load_file_io(properties, location),
                NoopCatalog("pinned"),
            )
        return self._tables[name]
