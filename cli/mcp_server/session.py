"""Opens the warehouse as the settings have it now, and hands each call to its tool."""

import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from runreel import settings
from runreel.cli.mcp_server import listings, outlines, tools
from runreel.cli.mcp_server.replaying import Replayer
from runreel.cli.mcp_server.server_options import ServerOptions
from runreel.errors import RunreelError
from runreel.viewer.sources import Sources


class Session:
    """Gives the lines of each tool's answer. Thread-safe."""

    def __init__(self, options: ServerOptions) -> None:
        self._options, self._replayer = options, Replayer(options)
        self._sources: Sources | None = None
        self._lock = threading.Lock()

    def answer(self, asked: tools.Arguments, cancelled: threading.Event) -> Iterator[str]:
        """The lines, which are worked out as they are read, and may then raise RunreelError."""
        sources = self._current()
        try:
            match asked:
                case tools.Clusters():
                    yield from listings.clusters(sources, asked)
                case tools.Search():
                    yield from listings.search(sources, asked)
                case tools.Sql():
                    yield from listings.sql(sources, asked)
                case tools.Run():
                    yield from outlines.run(sources, asked)
                case tools.Step():
                    yield from outlines.step(sources, asked)
                case tools.Replay():
                    yield from self._replayer.replay(sources, asked, cancelled)
        except RunreelError as error:  # the confined warehouse words its own for the viewer
            advised = sources.sql.advised(getattr(asked, "where", None), error)
            told = str(advised).replace("a page's SQL", "SQL here")
            raise RunreelError(told.replace("runreel ui --", "runreel mcp --")) from error

    def _current(self) -> Sources:
        """The warehouse, with what the spool holds taken in. Raises RunreelError if it is empty."""
        # Taking in the spool would also do maintenance, whose retention deletes steps.
        wanted = replace(settings.load(), sink_maintains=False)
        with self._lock:
            if self._sources is None or self._sources.settings != wanted:
                limits = self._options.query_seconds, self._options.query_megabytes
                self._sources = Sources(wanted, *limits)
            sources = self._sources
        with sources.reading:
            sources.by_id.catch_up()
            with sources.by_id.lake.explained():
                is_empty = sources.by_id.lake.table("runs") is None
        if is_empty:
            raise RunreelError(
                f"no run is stored yet (the home is {wanted.home}, and the project is "
                f"{Path.cwd()}). Run an agent that has @runreel.agent, or use `runreel import`. If "
                "`runreel runs` lists some in a shell, this server lacks that shell's folder "
                "(--project) or its RUNREEL_* variables"
            )
        return sources
