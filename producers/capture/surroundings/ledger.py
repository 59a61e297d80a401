"""What one run, recorded or replayed, remembers of its surroundings."""

from collections import Counter
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from runreel.producers.sdk.scope import Scope


@dataclass
class Ledger:
    """One run's memory. Its lanes share it, and each change is one operation on a container."""

    reads: int = 0
    stored_bytes: int = 0
    """How much of files' contents has been recorded."""
    places: list[str] | None = None
    """This machine's folders and interpreter, which another machine has elsewhere."""
    has_noted_places: bool = False
    renamed: dict[str, str] = field(default_factory=dict)
    """In replay, what the recorded run called each of today's places and temporary paths."""
    temporary: dict[str, bool] = field(default_factory=dict)
    """What `tempfile` has made, and whether each is a folder that a child has been given."""
    made: Counter[str] = field(default_factory=Counter)
    """How many temporary paths each lane has made."""
    written: dict[str, bytes] = field(default_factory=dict)
    """In replay, the contents of the files that the run has just written whole."""
    changed: set[str] = field(default_factory=set)
    """The absolute paths that the run has changed."""
    variables: dict[str, str | None] = field(default_factory=dict)
    """The values that the run was given."""
    own_variables: set[str] = field(default_factory=set)
    """Those that the run has set or removed."""
    children: set[int] = field(default_factory=set)
    """The ids of its child processes, as the agent sees them."""


_ledgers: WeakKeyDictionary[object, Ledger] = WeakKeyDictionary()


def ledger_of(scope: Scope) -> Ledger:
    """Give the ledger of a scope's run, which lasts as long as the run's recording or replay."""
    owner = scope.recording or scope.player
    return _ledgers.get(owner) or _ledgers.setdefault(owner, Ledger())
