"""Keeps runreel's own files on the real disk while pyfakefs is in force."""

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

from runreel.producers.sdk import process

_LOADED_LATE = ("runreel.schemas.codec", "runreel.producers.crossings.tool_results")
"""Imported under pyfakefs, a module is given fakes to keep."""


def patch(module: ModuleType) -> None:
    """Make pyfakefs skip runreel's modules, and report a fault if it is on already."""
    find = module.Patcher._find_modules
    if module.Patcher.REF_COUNT:
        process.setup_fault("pyfakefs was on before init, so runs go to its fake file system")

    @functools.wraps(find)
    def find_modules(patcher: Any) -> None:
        for name in _LOADED_LATE:
            importlib.import_module(name)
        ours = {name for name in list(sys.modules) if name.startswith("runreel.")}
        patcher.skip_names |= ours
        find(patcher)
        # A skipped module is given a `Path` that turns the fakes off for all threads as it works.
        for holders in patcher.SKIPPED_FS_MODULES.values():
            holders -= {held for held in holders if held[0].__name__ in ours}

    module.Patcher._find_modules = find_modules
