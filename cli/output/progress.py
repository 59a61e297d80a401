"""Shows how far a long command has come: as rich's bar on a terminal, and elsewhere as lines."""

import sys
import time
from typing import TYPE_CHECKING, Self

from runreel.cli.output import terminal

if TYPE_CHECKING:
    import rich.progress

_REDRAW_SECONDS = 0.2


class Progress:
    """Writes to standard error, and takes its bar away when closed. It starts no thread.

    Args:
        total: What `done` will reach. None if that is not known.
        bar: False if the command prints while it works, which would tear a bar.
        line_seconds: The least time before a line, where there is no bar.
    """

    def __init__(self, total: int | None = None, bar: bool = True, line_seconds: float = 0) -> None:
        self._total, self._has_bar = total, bar and sys.stderr.isatty()
        self._pause = _REDRAW_SECONDS if self._has_bar else line_seconds
        self._shown_at = time.monotonic()
        self._bar: rich.progress.Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def update(self, done: int, text: str) -> None:
        """Shows `text`, unless the last was shown a moment ago."""
        if (now := time.monotonic()) - self._shown_at < self._pause:
            return
        self._shown_at = now
        if not self._has_bar:
            terminal.note(text)
            return
        self._bar = bar = self._bar or self._started_bar()
        bar.update(bar.task_ids[0], completed=done, description=terminal.cell(text), refresh=True)

    def close(self) -> None:
        """Erases the bar, if one was drawn."""
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _started_bar(self) -> "rich.progress.Progress":
        from rich import progress
        from rich.console import Console

        bar = progress.Progress(
            progress.BarColumn(20),
            progress.TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,  # rich would read what an agent prints as markup
            redirect_stderr=False,
        )
        bar.add_task("", total=self._total)
        bar.start()
        bar.console.show_cursor()  # a command that is killed cannot bring it back
        return bar
