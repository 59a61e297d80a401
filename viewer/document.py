"""One run as a page that needs no server: for a ticket, or a notebook."""

import base64
import hashlib
import html
import json
import posixpath
import re
from pathlib import Path

import orjson

from runreel.producers.sdk import process
from runreel.schemas.trajectory import Trajectory
from runreel.stream.trajectories.readings import read_steps
from runreel.viewer.drawing import Data, Drawing

STATIC = Path(__file__).parent / "static"
POLICY = (
    "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; "
    "require-trusted-types-for 'script'"
)
_STYLES = ("styles/base.css", "styles/run.css")
_IMPORT = re.compile(r'^import \{[^}]*\} from "(\.[\w./]+\.js)";\n', re.MULTILINE)
_FILE_BYTES, _NOTEBOOK_BYTES = 8 << 20, 1 << 20


def page(drawing: Drawing, detail_bytes: int = _FILE_BYTES) -> str:
    """The run as one HTML file, with about `detail_bytes` of raw requests and images.

    It is plain ASCII with no control character, so it survives any terminal and any encoding.
    """
    data = {"run": drawing.whole(), "details": _details(drawing, detail_bytes)}
    # By way of orjson, which writes NaN as null.
    written = json.dumps(orjson.loads(orjson.dumps(data)), separators=(",", ":"))
    written = written.replace("<", "\\u003c").replace("\x7f", "\\u007f")
    script = re.sub(r"[^\0-\x7f]", lambda m: json.dumps(m[0])[1:-1], _joined("alone.js", set()))
    style = "".join(_text(name) for name in _STYLES)
    policy = f"{POLICY}; script-src '{_hash(script)}'; style-src '{_hash(style)}'"
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>runreel</title>
<link rel="icon" href="data:,">
<style>{style}</style>
<main><noscript>This page draws its run with JavaScript.</noscript></main>
<script type="application/json" id="recorded">{written}</script>
<script type="module">{script}</script>
</html>"""


def for_notebook(run: Trajectory) -> str:
    """The run's page in a frame that can reach neither the notebook nor its server."""
    drawn = page(Drawing(run, read_steps(run, process.settings().prices)), _NOTEBOOK_BYTES)
    return (
        f'<iframe sandbox="allow-scripts" title="A recorded run" srcdoc="{html.escape(drawn)}" '
        'width="100%" height="620" style="border: 1px solid #8884; border-radius: 8px"></iframe>'
    )


def _details(drawing: Drawing, room: int) -> dict[str, Data]:
    """Requests repeat one another, so they may not all fit. Flagged steps come first."""
    numbers = range(1, len(drawing.readings) + 1)
    flagged = [flag.step for flag in drawing.run.flags.values() if flag.step in numbers]
    details = {}
    for number in dict.fromkeys([*filter(None, flagged), *numbers]):
        details[str(number)] = drawing.detail(number)
        if (room := room - len(orjson.dumps(details[str(number)]))) < 0:
            break
    return details


def _joined(name: str, done: set[str]) -> str:
    """A module after those that it imports, as one module. Names are paths below `STATIC`."""
    if name in done:
        return ""
    done.add(name)
    source, folder = _text(name), posixpath.dirname(name)
    imported = [posixpath.normpath(posixpath.join(folder, to)) for to in _IMPORT.findall(source)]
    return "".join(_joined(each, done) for each in imported) + _IMPORT.sub("", source)


def _text(name: str) -> str:
    return (STATIC / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
