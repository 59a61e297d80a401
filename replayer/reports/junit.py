"""Writes verdicts as a JUnit report, one test a run."""

import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from runreel.errors import RunreelError
from runreel.replayer.reports.remarks import inexactness
from runreel.replayer.results import passes

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_KINDS = {"unreplayable": "skipped", "hung": "error", "crashed": "error"}


class Report:
    """A JUnit file in the making. Cases wait in a temporary file, since their counts come first."""

    def __init__(self, path: Path, strict: bool = False) -> None:
        self._strict, self._kinds = strict, _KINDS | ({"unreplayable": "failure"} if strict else {})
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("wb")
        except OSError as error:
            raise RunreelError(f"cannot write {path}: {error.strerror}") from error
        self._cases = tempfile.TemporaryFile()  # noqa: SIM115
        self._counts: Counter[str | None] = Counter()

    def add(self, row: Mapping[str, Any]) -> None:
        """Add a verdict's row as a test case."""
        verdict, seconds = row["verdict"], f"{row['duration_ms'] / 1000:.3f}"
        name = " ".join(filter(None, [row["run_id"], row["fork_run_id"]]))
        case = ElementTree.Element("testcase", classname="runreel", name=_text(name), time=seconds)
        kind = (
            None
            if passes(verdict, row["failed"], self._strict)
            else self._kinds.get(verdict, "failure")
        )
        if kind:
            why = row["reason"] or row["error"] or row["cause"] or "the check rejects it"
            detail = ElementTree.SubElement(case, kind, message=_text(f"{verdict}: {why}"[:500]))
            detail.text = _text(row["divergence"] or why)
        if told := "\n".join(inexactness(row)):
            ElementTree.SubElement(case, "system-out").text = _text(told)
        self._counts[kind] += 1
        self._cases.write(ElementTree.tostring(case) + b"\n")

    def close(self) -> None:
        """Write the counts and all the cases to the report's file."""
        counts = self._counts
        head = (
            '<?xml version="1.0" encoding="utf-8"?>\n<testsuites>\n'
            f'<testsuite name="runreel" tests="{counts.total()}" failures="{counts["failure"]}" '
            f'errors="{counts["error"]}" skipped="{counts["skipped"]}">\n'
        )
        with self._file, self._cases:
            self._file.write(head.encode())
            self._cases.seek(0)
            shutil.copyfileobj(self._cases, self._file)
            self._file.write(b"</testsuite>\n</testsuites>\n")


def _text(text: str) -> str:
    return _NOT_XML.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
