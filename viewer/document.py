"""One run as a page that needs no server: for a ticket, or a notebook."""

import base64
import hashlib
import html
import json
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import orjson

from runreel.producers.sdk import process
from runreel.schemas.trajectory import Trajectory
from runreel.stream.trajectories.readings import read_steps
from runreel.viewer.drawing import Data, Drawing, is_cut
from runreel.viewer.run import replaying

STATIC = Path(__file__).parent / "static"
POLICY = (
    "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; "
    "require-trusted-types-for 'script'"
)
_STYLES = ("styles/base.css", "styles/run.css")
_IMPORT = re.compile(r'^import \{[^}]*\} from "(\.[\w./]+\.js)";\n', re.MULTILINE)
_FILE_BYTES, _NOTEBOOK_BYTES = 8 << 20, 1 << 20
_SUB_AGENTS = 200
SubAgents = Mapping[str, Callable[[], Drawing]]
"""What draws each of a run's sub-agents, by its run's id."""


def page(
    drawing: Drawing, detail_bytes: int = _FILE_BYTES, sub_agents: SubAgents | None = None
) -> str:
    """The run as one HTML file, with about `detail_bytes` of long texts, requests and images.

    It holds the first sub-agents, and the page says how to get whatever it lacks.
    It is plain ASCII with no control character, so it survives any terminal and any encoding.
    """
    data = _recorded(drawing, sub_agents or {}, detail_bytes)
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
    settings = process.settings()
    known = {"replay": replaying.offer(run, settings)}
    drawn = page(Drawing(run, read_steps(run, settings.prices), known), _NOTEBOOK_BYTES)
    return (
        f'<iframe sandbox="allow-scripts" title="A recorded run" srcdoc="{html.escape(drawn)}" '
        'width="100%" height="620" style="border: 1px solid #8884; border-radius: 8px"></iframe>'
    )


def _recorded(drawing: Drawing, sub_agents: SubAgents, room: int) -> Data:
    """The run's own entry, and one for each sub-agent. One that did not fit has only its id."""
    drawings, entries, text_room = [drawing], [{"run": drawing.whole()}], _FILE_BYTES
    for draw in sub_agents.values():
        if text_room < 0 or len(drawings) > _SUB_AGENTS:
            break
        drawings.append(draw())
        entries.append({"run": drawings[-1].whole()})
        text_room -= len(orjson.dumps(entries[-1]))
    # Requests repeat one another, so they may not all fit.
    wanted = [
        (rank, at, key) for at, entry in enumerate(entries) for key, rank in _ranks(entry["run"])
    ]
    details: list[dict[str, Data]] = [{} for _ in entries]
    for _, at, key in sorted(wanted, key=lambda each: each[:2]):
        details[at][key] = drawings[at].ends() if key == "ends" else drawings[at].detail(int(key))
        if (room := room - len(orjson.dumps(details[at][key]))) < 0:
            break
    own, *others = (entry | {"details": d} for entry, d in zip(entries, details, strict=True))
    return own | {"sub_agents": others, "left_out": list(sub_agents)[len(others) :]}


def _ranks(run: Data) -> Iterator[tuple[str, int]]:
    """How soon each detail gets room: flagged steps first, and then texts that are cut."""
    flagged = {flag["step"] for flag in run["flag_details"]} | {(run.get("why") or {}).get("step")}
    if any(map(is_cut, (run["input"], run["output"], run["error"], run["traceback"]))):
        yield "ends", 1
    for step in run["steps"]:
        texts = (step.get("error"), *(part["text"] for part in step["parts"]))
        rank = 0 if step["number"] in flagged else 1 if any(map(is_cut, texts)) else 2
        yield str(step["number"]), rank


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
