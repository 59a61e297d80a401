"""What the person who starts the server decides, and no tool's argument can change."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ServerOptions:
    """The options of `runreel mcp`.

    Attributes:
        agent: The code that replays every run. None takes the setting of each run's service.
        timeout: After how long a replayed run is `hung`.
        query_seconds: How long one query may take.
        query_megabytes: How much memory all queries may take together.
        spare_seconds: What a call of `replay` may take beyond one run's time.
    """

    agent: str | None = None
    timeout: float = 20.0
    query_seconds: float = 10.0
    query_megabytes: int = 2048
    spare_seconds: float = 30.0

    @property
    def replay_seconds(self) -> float:
        """When a call of `replay` ends. By default that is before clients give up, at a minute."""
        return self.timeout + self.spare_seconds
