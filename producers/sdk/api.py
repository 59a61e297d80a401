"""`init`, `label`, `flush` and `faults`."""

from dataclasses import replace
from typing import Any

from runreel.producers import ids, native_threads
from runreel.producers.delivery import packing
from runreel.producers.delivery.fault_counts import Faults
from runreel.producers.patching import libraries, watched_libraries
from runreel.producers.sdk import process, start_up
from runreel.producers.sdk.scope import active
from runreel.schemas.events import Label, as_text


def init(service: str | None = None, version: str | None = None, **settings: Any) -> None:
    """Name this process's service, and capture what its runs do. Call it once, early.

    It never raises: a bad setting is logged and ignored, and if that may have been a rule of
    redaction, no payloads are stored.

    Args:
        service: The name under which this process's runs are stored.
        version: The version of its code, by which failure rates can be compared.
        **settings: Any other setting, by name. These win over variables and `runreel.toml`.
    """
    try:
        scope = active()
        if not (scope and scope.player):
            process.configure({"service": service, "version": version, **settings})
            start_up.begin()
        libraries.install(process.settings().capture_chance, process.settings().skip_capture)
        if process.settings().watch:
            watched_libraries.install()
    except Exception as error:
        process.setup_fault(f"init failed, so calls may go unrecorded: {error!r}")


def label(run_id: str, name: str, value: object) -> None:
    """Judge a run, at any time and from any process. Never raises, and does nothing in replay.

    Args:
        run_id: The whole id of the run.
        name: The label's name. A false `success` makes it a failed run.
        value: Stored as text. The latest value of a name counts.
    """
    label_at(run_id, name, value, ids.now_us())


def label_at(run_id: str, name: str, value: object, at_us: int) -> None:
    """As `label`, stamped with that time in microseconds, by which labels of one name compete."""
    scope = active()
    if scope and scope.player:
        return
    outbox = process.outbox()
    try:
        from runreel.schemas.codec import check_run_id

        check_run_id(str(run_id))
        event = Label(
            source=ids.new_source(), at_us=at_us, name=as_text(name), value=as_text(value)
        )
        if len(event.name) + len(event.value) > outbox.settings.max_payload_bytes:
            raise ValueError(packing.too_large(outbox.settings))
    except Exception as error:
        outbox.fault(f"a label was dropped: {error}", events=1)
    else:
        process.prepare_for_end()
        outbox.put(str(run_id), event)
        process.before_returning()


def flush(timeout: float | None = None) -> bool:
    """Put every event so far on disk, and wait for Kafka to take them.

    Args:
        timeout: The most seconds to wait. By default the setting `flush_seconds`.

    Returns:
        True if every event since `init` is in Kafka, or with no Kafka synced to the spool. So once
        one has been lost for lack of room, it stays False.
    """
    outbox = process.existing_outbox()
    if outbox is None:
        return True
    seconds = outbox.settings.flush_seconds if timeout is None else timeout
    with process.undisturbed():
        return native_threads.beside_greenlets(lambda: outbox.flush(seconds), otherwise=False)


def faults() -> Faults:
    """What this process's recording has dropped since `init`, and all else that went wrong."""
    outbox = process.existing_outbox()
    found = outbox.fault_counter.read() if outbox else Faults()
    return replace(found, causes={**dict.fromkeys(process.setup_faults(), 1), **found.causes})
