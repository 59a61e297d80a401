"""The errors that runreel reports to its user."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

_EXTRA_OF = {
    **dict.fromkeys(("aiokafka", "boto3", "botocore", "cachetools", "duckdb", "faust"), "all"),
    **dict.fromkeys(("genai_prices", "jgo", "jsonschema_rs", "mode", "openai", "orjson"), "all"),
    **dict.fromkeys(("psutil", "pyarrow", "pyiceberg", "rattler", "requests", "rich"), "all"),
    **dict.fromkeys(("aiohttp", "numpy", "prometheus_client", "scipy", "sklearn"), "all"),
    **dict.fromkeys(("google", "grpc", "mcp", "opentelemetry", "pydantic"), "all"),
    "aws_msk_iam_sasl_signer": "msk",
    "psycopg2": "postgres",
    "ray": "ray",
}


class RunreelError(Exception):
    """Bad input or set-up. The message says what happened and what to do."""


class UnknownRun(RunreelError, LookupError):
    """No stored run, or more than one, has this id."""


class UnreadableSettings(RunreelError):
    """The rules of redaction are unknown, so nothing may be stored. It quotes no recorded data."""


def first_line(error: BaseException) -> str:
    """A library's error, short enough to end one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


@contextmanager
def needs_extra(what: str, extra: str | None = None) -> Iterator[None]:
    """Turn the absence of an extra's package into the line that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        usual = _EXTRA_OF.get((error.name or "").partition(".")[0])
        if usual is None:
            raise
        raise RunreelError(
            f"{what} needs {error.name}, which this install leaves out. "
            f"Install it with: pip install 'runreel[{extra or usual}] @ {_origin()}'"
        ) from error


def _origin() -> str:
    """Where this copy came from. runreel is not on PyPI, so its name alone would not do."""
    from importlib.metadata import distribution

    try:
        origin = json.loads(distribution("runreel").read_text("direct_url.json") or "")
    except (ImportError, ValueError):
        return "<the wheel or git URL that you installed>"
    if control := origin.get("vcs_info"):
        return f"{control['vcs']}+{origin['url']}@{control['commit_id']}"
    return str(origin["url"])
