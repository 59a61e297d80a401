"""Tells a run that fell silent from one that went on in another partition.

Adding partitions changes where a key goes, and each producer learns of it in its own time. The
worker that holds a run's start then hears no more of it. Only the log knows which it is, so for a
while after partitions were added the worker reads the keys of all of them before it says `silent`.
"""

from collections.abc import Mapping

from runreel.kafka import topic_reader
from runreel.schemas import codec
from runreel.schemas.events import Label, RunEnded
from runreel.schemas.messages import Batch
from runreel.settings import Settings

SETTLING_SECONDS = 900.0
"""By then every producer knows of new partitions: three times the default of Kafka's clients."""


def find(settings: Settings, silent: Mapping[str, tuple[int, float]]) -> set[str]:
    """Those of the runs that ended, or were last heard, in another partition.

    `silent` gives each run's partition, and when it was last heard there. Blocks, and raises
    RunreelError if Kafka cannot tell.
    """
    keys, times = {run_id.encode(): run_id for run_id in silent}, [at for _, at in silent.values()]
    since, until = min(times) - settings.abandon_seconds, max(times) + 2 * settings.abandon_seconds
    last: dict[str, tuple[bool, float, int]] = {}
    for offset_range in topic_reader.offset_ranges(settings, "events", since):
        for message in topic_reader.read(settings, offset_range):
            if message.at > until:
                break
            if (run_id := keys.get(message.key or b"")) and (kinds := _kinds(message.value)):
                heard = RunEnded in kinds, message.at, offset_range.partition
                last[run_id] = max(heard, last.get(run_id, heard))
    return {run_id for run_id, (*_, number) in last.items() if number != silent[run_id][0]}


def _kinds(value: bytes | None) -> set[type]:
    """The kinds of the message's signs of life. A label is none, and a chunk is taken for one."""
    if codec.is_chunk(value or b""):
        return {Batch}
    try:
        return {type(event) for event in codec.decode(value or b"", Batch).events} - {Label}
    except codec.Undecodable:
        return set()
