"""Scores a run with the detector that `runreel learn` fitted for its service."""

import logging
from collections.abc import Hashable
from pathlib import Path
from urllib.parse import quote

from runreel.schemas.messages import Flag
from runreel.schemas.trajectory import Trajectory
from runreel.settings import RuleSettings
from runreel.stream.detector.weights import Detector, from_json

log = logging.getLogger("runreel.detector")
_loaded: dict[Path, tuple[Hashable, Detector | None]] = {}


def judge(run: Trajectory, settings: RuleSettings) -> tuple[float | None, Flag | None]:
    """The run's score, and the `suspect` flag if that is past the threshold."""
    detector = None if run.service is None else _current(path_of(run.service, settings))
    return detector.judge(run) if detector else (None, None)


def path_of(service: str, settings: RuleSettings) -> Path:
    """Where the service's detector is stored, whether or not it has one."""
    return settings.detectors_folder / f"{quote(service, safe='', errors='replace')}.json"


def _current(path: Path) -> Detector | None:
    """Reads each state of the file once, so a damaged one is also logged once."""
    try:
        status = path.stat()
        state: Hashable = status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size
    except PermissionError:
        state = "forbidden"  # reading it says so
    except OSError:
        return None
    known = _loaded.get(path)
    if known is None or known[0] != state:
        known = _loaded[path] = state, _read(path)
    return known[1]


def _read(path: Path) -> Detector | None:
    try:
        return from_json(path.read_bytes())
    except (OSError, ValueError) as error:
        log.warning(
            "the detector %s cannot be used (%s), so its service's runs get no score; "
            "`runreel learn` writes a new one",
            path,
            error,
        )
        return None
