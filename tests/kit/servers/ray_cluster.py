"""Two Ray nodes on loopback. Run as a program, it prints their address and lives until EOF.

Ray's API server asks cloud metadata addresses where it is, even with usage reports off, so it is
never started.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or it finds its address by a route to the internet
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


@contextmanager
def two_nodes():
    """The variables by which a client finds them. The nodes know nothing of runreel's settings."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("RUNREEL_")}
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # its sockets need a short path
        own = QUIET | {"RAY_TMPDIR": folder, "HOME": folder}
        with subprocess.Popen(
            [sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=folder,
            env=inherited | own,
        ) as nodes:
            address = nodes.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield own | {"RAY_ADDRESS": address}


if __name__ == "__main__":
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    assert Node.start_api_server
    Node.start_api_server = lambda *_, **__: None
    cluster = Cluster()
    try:
        for _ in "12":
            cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", object_store_memory=10**8)
        print(cluster.address, flush=True)
        sys.stdin.read()
    finally:
        cluster.shutdown()
