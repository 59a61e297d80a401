"""Creates a table whole in one request, since Glue's REST catalog cannot stage a creation."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.exceptions import (
    BadRequestError,
    CommitFailedException,
    NamespaceAlreadyExistsError,
    TableAlreadyExistsError,
)
from pyiceberg.io.pyarrow import pyarrow_to_schema
from pyiceberg.partitioning import PARTITION_FIELD_ID_START, PartitionField, PartitionSpec
from pyiceberg.table.name_mapping import MappedField, NameMapping
from pyiceberg.transforms import IdentityTransform
from sqlalchemy.exc import IntegrityError


def create_table(
    catalog: Catalog,
    identifier: tuple[str, str],
    columns: pa.Schema,
    properties: Mapping[str, str],
    warehouse: str,
) -> None:
    """Create the table, partitioned by `shard`, and its namespace, unless another writer is first.

    The catalog chooses the table's folder. If it will not, that is below `warehouse`.
    """
    _ensure_namespace(catalog, identifier[0])
    ids = itertools.count(1)
    names = NameMapping([_numbered(column.name, column.type, ids) for column in columns])
    schema = pyarrow_to_schema(columns, names)
    shard = schema.find_field("shard").field_id
    by_shard = PartitionField(shard, PARTITION_FIELD_ID_START, IdentityTransform(), "shard")
    create = partial(
        catalog.create_table, identifier, schema, partition_spec=PartitionSpec(by_shard)
    )
    with suppress(TableAlreadyExistsError, CommitFailedException):
        try:
            create(properties=dict(properties))
        except BadRequestError as error:
            # Glue demands a location, and others refuse one. Nothing tells them apart beforehand.
            if "location" not in str(error).lower():
                raise
            create(location="/".join((warehouse, *identifier)), properties=dict(properties))


def _ensure_namespace(catalog: Catalog, namespace: str) -> None:
    """It asks first, since a role may be allowed to use a namespace and not to create one."""
    if catalog.namespace_exists(namespace):
        return
    try:
        catalog.create_namespace(namespace)
    except (NamespaceAlreadyExistsError, IntegrityError):
        if not catalog.namespace_exists(namespace):
            raise


def _numbered(name: str, kind: pa.DataType, ids: Iterator[int]) -> MappedField:
    """A partition names its column by id, and an Arrow schema has none."""
    if pa.types.is_map(kind):
        parts = {"key": kind.key_type, "value": kind.item_type}
    elif pa.types.is_struct(kind):
        parts = {part.name: part.type for part in kind}
    else:
        parts = {"element": kind.value_type} if kind.num_fields else {}
    inner = [_numbered(*part, ids) for part in parts.items()]
    return MappedField.model_validate({"field-id": next(ids), "names": [name], "fields": inner})
