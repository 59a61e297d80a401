"""What `runreel status` reports."""

from dataclasses import dataclass

from runreel.errors import RunreelError
from runreel.infra import lag
from runreel.infra.processes import Processes
from runreel.infra.stack import PARTS
from runreel.kafka import clients, gaps
from runreel.producers.delivery import spool
from runreel.settings import DeliverySettings, KafkaSettings, Settings
from runreel.sinks.iceberg.lake import Lake


@dataclass(frozen=True)
class Part:
    """One line of `runreel status`."""

    name: str
    ok: bool
    detail: str
    pid: int | None = None
    lag: int | None = None


def report(settings: Settings) -> list[Part]:
    """The servers, the lags, the spool and the tables. What is unreachable is not `ok`."""
    waiting = spool.spooled_bytes(spool.folder_of(settings))
    pipeline = _pipeline(settings)
    reachable = any(part.name == "kafka" and part.ok for part in pipeline)
    return [
        *pipeline,
        *([*_lags(settings), _gaps(settings)] if reachable else ()),
        Part("spool", True, f"{waiting:,} bytes in {spool.folder_of(settings)}"),
        *_tables(settings),
    ]


def _pipeline(settings: DeliverySettings) -> list[Part]:
    if not settings.kafka:
        return [Part("mode", True, "embedded: no Kafka is set and the local stack is down")]
    if not settings.on_stack:
        try:
            clients.topics(settings)
        except RunreelError as error:
            return [Part("kafka", False, str(error))]
        return [Part("kafka", True, settings.kafka)]
    processes, parts = Processes(settings.stack_folder), []
    addresses = {"kafka": settings.kafka, "s3": settings.catalog.get("s3.endpoint")}
    for name in PARTS:
        if process := processes.find(name):
            detail = addresses.get(name) or f"logs to {processes.log(name)}"
            parts.append(Part(name, True, detail, process.pid))
        else:
            detail = f"stopped; see {processes.log(name)}, then `runreel up`"
            parts.append(Part(name, False, detail))
    return parts


def _lags(settings: KafkaSettings) -> list[Part]:
    """Never a fault: an agent's credentials may not read groups. `doctor` judges the figures."""
    try:
        lags = lag.read(settings)
    except RunreelError as error:
        return [Part("lag", True, f"unknown: {error}")]
    return [
        Part(
            f"{each.job}_lag",
            True,
            f"{each.messages:,} messages of {each.topic}; workers: {each.members}"
            + (f"; {each.expired:,} more were deleted uncommitted" if each.expired else ""),
            lag=each.messages,
        )
        for each in lags
    ]


def _gaps(settings: KafkaSettings) -> Part:
    """An agent's credentials may not read the record, which is no fault."""
    try:
        record = gaps.read(settings)
    except RunreelError as error:
        return Part("gaps", True, f"unknown: {error}")
    advice = "; see `runreel gaps`" if record.unaccepted else ""
    return Part("gaps", not record.unaccepted, f"{record}{advice}")


def _tables(settings: Settings) -> list[Part]:
    """Each table's current metadata file, which any Iceberg reader can open."""
    lake = Lake(settings)
    try:
        with lake.explained():
            tables = {name: lake.table(name) for name in ("runs", "steps", "replays")}
    except RunreelError as error:
        return [Part("warehouse", False, str(error))]
    return [
        Part(name, True, table.metadata_location if table else "nothing stored yet")
        for name, table in tables.items()
    ]
