"""The runs and flags topics as Faust topics whose values are trajectories and alerts.

Faust hands an agent one event for each Kafka message, and commits a message once every agent has
acknowledged it. A chunk that completes nothing becomes an event that all streams skip. We keep a
reference of our own to it until the joined message has been acknowledged, so that a restart in
between reads every chunk again. We hold the messages behind it too, because Faust can commit past
a message that is not acknowledged if later ones are.
"""

import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import faust
from faust.exceptions import Skip
from faust.types import TP, Message

from runreel.kafka.registry import Registry
from runreel.schemas import chunks, codec
from runreel.schemas.messages import Alert, Assembled
from runreel.schemas.trajectory import Trajectory
from runreel.settings import Settings
from runreel.stream import derive, metrics, schema_registry
from runreel.stream.faust_shell import GroupApp, fetch_only_what_is_read, lose_nothing_at_recovery

log = logging.getLogger("runreel.stream")
_NO_VALUE = object()


class TypedApp(GroupApp):
    """An app with the topics `runs` and `flags`. It reads one only if an agent does."""

    def __init__(self, group: str, settings: Settings, registry: Registry, **options: Any) -> None:
        super().__init__(group, settings, **options)
        self._joining = _Joining(self, settings.abandon_seconds)
        self._registry = registry
        self.runs = self.topic(settings.topic("runs"), schema=_Schema(self, _trajectory))
        self.flags = self.topic(settings.topic("flags"), schema=_Schema(self, _alert))
        self.task(self._joining.keep_releasing)
        self.on_partitions_revoked.connect(self._joining.forget)
        lose_nothing_at_recovery(self)

    async def on_start(self) -> None:
        """As Faust's. The consumer is made only now, and has yet to fetch."""
        fetch_only_what_is_read(self)
        await super().on_start()

    def stream(self, channel: Any, beacon: Any = None, **kwargs: Any) -> faust.StreamT[Any]:
        """As Faust's, without the events that hold no value."""
        stream = super().stream(channel, beacon, **kwargs)
        stream.add_processor(_skip_if_empty)
        return stream

    async def read(self, message: Message, decode: Callable[[bytes], object]) -> object:
        """The message's value, if it has one by itself or completes one. Waits for the registry."""

        def wanted() -> bool:
            return message.generation_id == self.consumer_generation_id and not self.should_stop

        value = await schema_registry.plain(self._registry, message.value or b"", wanted)
        try:
            if value is None or (whole := self._joining.add(message, value)) is None:
                return _NO_VALUE
            message.value = whole  # which `group_by` forwards
            return decode(whole)
        except Exception as error:  # or this one message would stop the job at every start
            _report_skipped(message.tp, message.offset, error)
            return _NO_VALUE


class _Schema(faust.Schema[Any, Any]):
    def __init__(self, app: TypedApp, decode: Callable[[bytes], object]) -> None:
        super().__init__(key_serializer="raw", value_serializer="raw")
        self._app, self._decode = app, decode

    def compile(self, app: Any, **_: Any) -> Any:
        """Faust's own decoding cannot wait, as a look-up in the registry must."""

        async def decode(message: Message, *, propagate: bool = False) -> Any:
            value = await self._app.read(message, self._decode)
            return app.create_event(message.key, value, message.headers, message)

        return decode


class _Joining:
    """Joins chunks, and keeps Faust from committing them before their whole has been handled."""

    def __init__(self, app: faust.App, patience_seconds: float) -> None:
        self._app, self._patience = app, patience_seconds
        self._joiners: defaultdict[TP, chunks.Joiner] = defaultdict(chunks.Joiner)
        self._held: defaultdict[TP, deque[tuple[int, Message]]] = defaultdict(deque)
        """Each message that we keep a reference to, after the offset where its whole began."""

    def add(self, message: Message, value: bytes) -> bytes | None:
        joiner, held, whole = self._joiners[message.tp], self._held[message.tp], None
        try:
            whole = joiner.add(message.key, value, message.offset, time.monotonic())
        finally:
            if held or whole is None:
                message.incref()
                held.append((whole[1] if whole else message.offset, message))
        return whole[0] if whole else None

    async def keep_releasing(self) -> None:
        while not self._app.should_stop:
            for tp in list(self._held):
                self._release(tp)
            await self._app.sleep(1.0)

    def _release(self, tp: TP) -> None:
        joiner = self._joiners[tp]
        for lost in joiner.give_up(time.monotonic() - self._patience):
            _report_skipped(tp, lost.offset, f"only {len(lost.parts)} of {lost.count} chunks came")
        held, needed = self._held[tp], joiner.held_offsets()
        for began, message in held:
            if message.refcount > 1:  # an agent has yet to handle it
                needed.append(began)
            else:
                message.value = None  # the wait for a lost chunk is long
        first_needed = min(needed, default=math.inf)
        while held and held[0][1].offset < first_needed:
            held.popleft()[1].ack(self._app.consumer)

    async def forget(self, *_: object, **__: object) -> None:
        self._joiners.clear()
        self._held.clear()


def _skip_if_empty(value: Any) -> Any:
    if value is _NO_VALUE:
        raise Skip
    return value


def _report_skipped(tp: TP, offset: int, cause: object) -> None:
    log.warning("agents skip offset %d of %s, partition %d: %s", offset, *tp, cause)
    metrics.AGENT_SKIPS.labels(tp.topic).inc()


def _trajectory(value: bytes) -> Trajectory:
    run = codec.decode(value, Assembled)
    return derive.trajectory(run.run_id, run.events, run.flags, run.score)


def _alert(value: bytes) -> Alert:
    return codec.decode(value, Alert)
