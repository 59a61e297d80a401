"""Fetches a version of Python from conda-forge, and prints where it is."""

import os
import sys

from runreel import settings
from runreel.infra import conda
from runreel.locks import locked

if __name__ == "__main__":
    version, cache = sys.argv[1], settings.load().cache
    prefix = cache / f"python-{version}"
    with locked(cache / "fetch.lock"):
        if not (prefix / "bin/python").exists():
            conda.install("python", version, prefix, cache)
    print(prefix / "bin/python", flush=True)
    os._exit(0)  # rattler's threads can crash an interpreter that ends right after an install
