"""Fetches a program from conda-forge, with no conda installed."""

import asyncio
import os
import re
from pathlib import Path

from runreel.errors import RunreelError, first_line


def install(package: str, version: str, prefix: Path, cache: Path) -> None:
    """Put the package, and all that it needs, in `prefix`. Downloads are kept in `cache`."""
    try:
        asyncio.run(_install(f"{package} =={version}", prefix, cache / "conda"))
    except Exception as error:  # rattler's errors share no base class
        raise RunreelError(f"cannot fetch {package} {version}: {first_line(error)}") from error


async def _install(spec: str, prefix: Path, cache: Path) -> None:
    import rattler

    channel = rattler.Channel("conda-forge")
    if alias := _channel_alias():
        channel = rattler.Channel("conda-forge", rattler.ChannelConfig(alias))
    records = await rattler.solve(
        [channel],
        [spec],
        gateway=rattler.Gateway(cache_dir=cache),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache, show_progress=False)


def _channel_alias() -> str | None:
    """The user's conda mirror, which rattler does not look up."""
    condarc = Path(os.environ.get("CONDARC") or Path.home() / ".condarc")
    written = condarc.read_text() if condarc.is_file() else ""
    found = re.search(r"""^channel_alias:\s*["']?([^\s"']+)""", written, re.MULTILINE)
    return os.environ.get("CONDA_CHANNEL_ALIAS") or (found[1] if found else None)
