"""Connects to an Iceberg catalog that other machines may be opening at the same moment."""

import re
from collections.abc import Mapping

from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.exceptions import NamespaceAlreadyExistsError
from sqlalchemy.exc import IntegrityError, ProgrammingError

from runreel.errors import RunreelError, first_line, needs_extra
from runreel.kafka.mask_secrets import without_secrets

_ATTEMPTS = 4  # a rival can be first to each of the catalog's two tables


def connect(given: Mapping[str, str]) -> Catalog:
    """Open the catalog with these PyIceberg properties. Raises RunreelError for wrong ones."""
    properties = _for_postgres(given) if given.get("uri", "").startswith("postgres") else given
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            return load_catalog("runreel", **properties)
        except (IntegrityError, ProgrammingError):
            # Whoever finds a SQL catalog empty makes its tables, and all but one of them fail.
            if attempt == _ATTEMPTS:
                raise
        except ValueError as error:
            said = without_secrets(first_line(error), given)
            raise RunreelError(f"the catalog settings are wrong: {said}") from None
    raise AssertionError


def ensure_namespace(catalog: Catalog, namespace: str) -> None:
    """Create the namespace, unless it exists or another process does so first."""
    try:
        catalog.create_namespace_if_not_exists(namespace)
    except (NamespaceAlreadyExistsError, IntegrityError):
        if not catalog.namespace_exists(namespace):
            raise


def _for_postgres(given: Mapping[str, str]) -> dict[str, str]:
    if re.search(r"://[^:/]*:.*@.*@", given["uri"]):  # part of it would be looked up as a host
        raise RunreelError("the catalog's uri has an @ in its password; write it as %40")
    # SQLAlchemy's own choice of driver is not the one that the extra installs.
    uri = re.sub(r"^postgres(ql)?://", "postgresql+psycopg2://", given["uri"])
    if uri.startswith("postgresql+psycopg2://"):
        with needs_extra("a Postgres catalog"):
            import psycopg2  # noqa: F401
        if "connect_timeout=" not in uri:  # libpq would wait for ever
            uri += ("&" if "?" in uri.rpartition("@")[2] else "?") + "connect_timeout=10"
    return {"pool_pre_ping": "true", **given, "uri": uri}
