"""`runreel ui`: serves the viewer."""

import signal
import sys
import threading
from contextlib import closing, suppress

from runreel.cli.options import Commands, Options, command, count, job
from runreel.cli.output import terminal
from runreel.errors import RunreelError


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    add = command(commands, "ui", ui).add_argument
    add("--host", default="127.0.0.1", help="any but loopback needs the `token` setting")
    add("--port", type=count, default=7335, help="default: 7335; 0: any that is free")
    add("--no-open", action="store_true", help="do not open a browser")
    add("--query-seconds", type=count, default=10, metavar="N", help="for one query (default: 10)")
    add("--query-megabytes", type=count, default=2048, metavar="N", help="for all (default: 2048)")


def ui(options: Options) -> None:
    """Look at the fleet, its runs and their replays in a browser."""
    from runreel.viewer.server import serving
    from runreel.viewer.site import Site

    if not (options.query_seconds and options.query_megabytes):
        raise RunreelError("--query-seconds and --query-megabytes must be above 0")
    with (
        job() as settings,
        closing(Site(settings, options.query_seconds, options.query_megabytes)) as site,
        serving(site, options.host, options.port) as address,
    ):
        site.catch_up(None)
        site.answer("choices", {})  # a warehouse that is out of reach fails here, not in a page
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            print(address, flush=True)
            terminal.note("The viewer is running. Ctrl-C stops it.")
            if sys.stdout.isatty() and not options.no_open:
                _open_browser(address)
            threading.Event().wait()


def _open_browser(address: str) -> None:
    import os
    import webbrowser

    # With no display, a text browser would take over the terminal.
    if sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}:
        threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
