"""SeaweedFS as an S3 server on loopback."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from runreel.infra import conda

VERSION = "4.18"
PORTS = ("s3", "master", "volume", "filer")
# Left alone it makes seven volumes at once, and blocks writes for 15 s before the second.
ENVIRONMENT = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
STOP_SECONDS = 1.5
"""Its data is written by then. For the next 25 s it only tries to reach its own stopped master."""
GRPC_OFFSET = 10_000  # each port has a twin this much higher


def fetch(cache: Path, say: Callable[[str], None]) -> Path:
    """The `weed` program, which is downloaded the first time."""
    prefix = cache / f"seaweedfs-{VERSION}"
    if not prefix.exists():
        say(f"fetching SeaweedFS {VERSION} from conda-forge (80 MB, once)")
        draft = prefix.with_name(prefix.name + ".new")
        conda.install("seaweedfs", VERSION, draft, cache)
        draft.rename(prefix)
    return prefix / "bin" / "weed"


def command(weed: Path, folder: Path, ports: Mapping[str, int], key: str, secret: str) -> list[str]:
    """The command line to run in `folder`, where this writes the server's credentials."""
    (folder / "data").mkdir(parents=True, exist_ok=True)
    identity = {
        "name": "runreel",
        "credentials": [{"accessKey": key, "secretKey": secret}],
        "actions": ["Admin", "Read", "Write", "List", "Tagging"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    return [
        str(weed),
        "-logtostderr",
        "server",
        "-dir=data",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.peers=none",
        "-master.volumeSizeLimitMB=1024",
        "-volume.max=0",
        "-volume.minFreeSpace=200MiB",
        "-volume.preStopSeconds=0",
        "-filer.localSocket=filer.sock",
        "-filer.allowedOrigins=http://127.0.0.1",  # its port asks for no credentials
        "-s3",
        "-s3.config=s3.json",
        "-s3.localSocket=s3.sock",
        f"-s3.port.iceberg={ports.get('iceberg', 0)}",  # 0 turns its REST catalog off
        *(f"-{name}.port={ports[name]}" for name in PORTS),
        # Left to its default, the master redirects its own parts to itself, and a race in that
        # can leave it spinning on a whole core.
        f"-master.port.grpc={ports['master'] + GRPC_OFFSET}",
    ]


def remove_sockets(ports: Mapping[str, int]) -> None:
    """It makes these in /tmp whatever it is told, and leaves them when it is killed."""
    for name in PORTS:
        with suppress(OSError):
            Path(f"/tmp/seaweedfs-{name}-grpc-{ports[name] + GRPC_OFFSET}.sock").unlink()
