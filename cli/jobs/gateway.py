"""`runreel gateway`: runs the OTLP receiver and the proxy."""

import argparse
import signal
import sys

from runreel.cli.options import Commands, Options, command, count, job


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "gateway", gateway)
    parser.add_argument(
        "--host", default="127.0.0.1", help="any but loopback needs RUNREEL_TOKEN (%(default)s)"
    )
    parser.add_argument(
        "--port", type=_port, default=4318, help="for OTLP/HTTP and the proxy (%(default)s)"
    )
    parser.add_argument("--grpc-port", type=_port, default=4317, help="for OTLP/gRPC (%(default)s)")
    parser.add_argument(
        "--replay", action="store_true", help="the proxy answers from recorded runs"
    )


def gateway(options: Options) -> None:
    """Receive OpenTelemetry traces, and record or replay model calls as a proxy."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until the server takes it over
    from runreel.gateway import server

    with job() as settings:
        address = server.Address(options.host, options.port, options.grpc_port)
        server.run(settings, address, options.replay)


def _port(text: str) -> int:
    if count(text) >= 1 << 16:
        raise argparse.ArgumentTypeError(f"{text} is not a port")
    return int(text)
