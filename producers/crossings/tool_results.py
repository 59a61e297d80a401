"""Notices tools that the model asked for and the agent ran with no step, so a replay runs them too.

A reply that asks for tools stays open until steps account for each of them. That is the usual case,
and takes one search of the reply for names: nothing is parsed. Only if a later prompt comes first
are the reply and that prompt read, to see whose results it holds.

Doubt means silence. A step of another name, or a model call that may be a sub-agent's, is put down
to the calls whose arguments or result it shares. If it shares none it could be any, and none is
named. Nor is a tool whose result is an error, since a framework's refusal looks the same.
"""

import json
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from runreel.schemas import framing
from runreel.schemas.events import Step

_MOST_REPLIES = 16
_MOST_STEPS = 64  # that a reply waits through
_MOST_BYTES = 16 << 20
_MOST_NAMES = 1000
_LONGEST_NAME = 200
_MOST_UNFINISHED = 1000
_EXCERPT = 4096  # bytes of a tool step's arguments and result

# Each starts with a letter, since a search stops at every first character, and quotes are many.
_NAMES = re.compile(rb'name":\s*"([^"]{1,%d})"' % _LONGEST_NAME)
# The Responses API repeats the tools on offer. A call that is laid out otherwise gives b"".
_CALL_NAMES = re.compile(rb'call_id":\s*"[^"]*"(?:,\s*"name":\s*"([^"]{1,%d})")?' % _LONGEST_NAME)
_MODEL_PATH = re.compile(
    r"(/chat/completions|/responses|/messages|/converse(-stream)?"
    r"|:(generateContent|streamGenerateContent|rawPredict|streamRawPredict))$"
)
_ANY_RESULT = re.compile(
    rb'"(role":\s*"(tool|function)|tool_?[rR]esult|function_?[rR]esponse|\w+_call_output)"'
)
_BUILT_IN = ("apply_patch_call", "computer_call", "local_shell_call", "shell_call")
"""Tools that the Responses API defines and the client runs."""
_NOT_RUN = re.compile(
    "|".join(
        [
            r"^\W*(an )?(error|exception)\b",
            r"\b(unknown|invalid|no such|unsupported) (tool|function|argument|parameter|json)",
            r"\b(tool|function) (\S+ )?(is |was )?(not (found|available)|does not exist)",
            r"not a valid tool|validation (error|failed)",
            # The OpenAI Agents SDK: hand-offs and approvals.
            r'^\{"assistant": ?"[^"]*"\}$|^multiple handoffs|^tool execution was not approved',
            # Pydantic AI: retries, output tools and approvals.
            r"fix the errors and try again|^final result processed|^output (tool )?not used",
            r"^tool not executed|^the tool call was (denied|interrupted)",
            # LangChain: output tools and approvals.
            r"^returning structured response|^user rejected the tool call",
        ]
    ),
    re.IGNORECASE,
)


class _Call(NamedTuple):
    id: str | None
    name: str
    arguments: Any
    """Parsed, or None if they are not JSON or come in later pieces of a stream."""


class _Result(NamedTuple):
    id: str | None
    name: str | None
    text: str
    failed: bool = False
    arguments: Any = None


class _Cover(NamedTuple):
    """A step that may stand for a call, although its name does not say so."""

    seq: int
    name: str
    request: bytes
    response: bytes


@dataclass
class _Reply:
    step: Step
    names: set[bytes]
    """Found without parsing, so some may be no tool's."""
    missing: set[bytes]
    size: int
    waited: int = 0
    covered: set[bytes] = field(default_factory=set)
    covers: list[_Cover] = field(default_factory=list)
    prompts: list[Step] = field(default_factory=list)
    calls: list[_Call] | None = None


class UnrecordedTools:
    """Finds one run's unrecorded tools from its steps alone. Not thread-safe."""

    def __init__(self) -> None:
        self._replies: list[_Reply] = []
        self._settled: set[bytes] = set()
        """Tools that have had a step of their own name, or have been named."""
        self._highest = 0
        self._unfinished: set[int] = set()
        self._early: deque[_Cover] = deque(maxlen=_MOST_STEPS)
        """Tools that finished while an earlier step, perhaps the reply's stream, was open."""

    def see(self, step: Step) -> list[str]:
        """The tools that this step shows to have run unrecorded, each once a run. Never raises.

        Give it every step as it finishes, those inside tools too: a `seq` that has not come is
        taken for a call under way, which may be the tool, and the answer waits for it.
        """
        try:
            self._count(step.seq)
            if step.parent_seq is None:
                if step.http is None:
                    self._tool(step)
                elif step.http.method == "POST" and (pattern := _names_pattern(step.http.url)):
                    self._model(step, pattern)
            return self._judge() if self._replies else []
        except Exception:  # a body in a shape of its own
            self._replies.clear()
            return []

    def _count(self, seq: int) -> None:
        if seq <= self._highest:
            self._unfinished.discard(seq)
            return
        if seq > self._highest + 1:
            self._unfinished.update(range(max(self._highest + 1, seq - _MOST_UNFINISHED), seq))
            if len(self._unfinished) > _MOST_UNFINISHED:
                self._unfinished = set(sorted(self._unfinished)[-_MOST_UNFINISHED // 2 :])
        self._highest = seq

    def _settle(self, name: bytes) -> None:
        if len(self._settled) < _MOST_NAMES and len(name) <= _LONGEST_NAME:
            self._settled.add(name)

    def _tool(self, step: Step) -> None:
        name = step.name.encode()
        self._settle(name)
        if not (self._replies or self._unfinished):
            return
        if any(name in reply.names for reply in self._replies):
            for reply in self._replies:
                reply.missing.discard(name)
            return
        request, response = (step.request or b"")[:_EXCERPT], (step.response or b"")[:_EXCERPT]
        cover = _Cover(step.seq, step.name, request, response)
        if self._unfinished:
            self._early.append(cover)
        for reply in self._replies:
            _offer(reply, cover, step.request or b"")

    def _model(self, step: Step, pattern: re.Pattern[bytes]) -> None:
        size = len(step.request or b"") + len(step.response or b"")
        for reply in self._replies:
            if step.seq > reply.step.seq and (step.started_us or 0) >= (reply.step.ended_us or 0):
                reply.prompts.append(step)
                reply.size += size
                reply.waited += 1
        names = set(pattern.findall(step.response or b""))
        if (missing := names - self._settled) and max(len(names), len(self._settled)) < _MOST_NAMES:
            reply = _Reply(step, names, missing, size)
            for cover in self._early:
                if cover.name.encode() not in names:
                    _offer(reply, cover, cover.request)
            self._replies.append(reply)

    def _judge(self) -> list[str]:
        found: list[str] = []
        kept: list[_Reply] = []
        size = 0
        for reply in self._replies:
            if not reply.missing or reply.waited > _MOST_STEPS:
                continue
            if reply.prompts and (names := self._unrecorded(reply)) is not None:
                found += names
            else:
                kept.append(reply)
                size += reply.size
        while size > _MOST_BYTES or len(kept) > _MOST_REPLIES:
            size -= kept.pop(0).size
        self._replies = kept
        return found

    def _unrecorded(self, reply: _Reply) -> list[str] | None:
        """None while the reply still waits for a prompt with its results."""
        while reply.prompts:
            prompt = reply.prompts[0]
            if any(reply.step.seq < seq < prompt.seq for seq in self._unfinished):
                return None
            if reply.calls is None:
                reply.calls = _asked_for(reply.step)
            known = self._settled | reply.covered
            calls = [call for call in reply.calls if call.name.encode() not in known]
            if not calls:
                return []
            if results := _answers(calls, reply.step, prompt):
                covers = [cover for cover in reply.covers if cover.seq < prompt.seq]
                offered = _offered(json.loads(reply.step.request or b"{}"))
                ran = [result for result in results if _was_run(result, offered)]
                names = [name for name in _uncovered(ran, covers) if name.encode() not in known]
                for name in names:
                    self._settle(name.encode())
                return names
            del reply.prompts[0]
            if _may_be_sub_agent(prompt.request or b"", calls):
                bodies = prompt.request or b"", prompt.response or b""
                reply.covers.append(_Cover(prompt.seq, "", *bodies))
        return None


@lru_cache(256)
def _names_pattern(url: str) -> re.Pattern[bytes] | None:
    """What finds the tools' names in a reply from this address. None if it is not a model's."""
    path = _MODEL_PATH.search(url.partition("?")[0])
    return path and (_CALL_NAMES if path[0] == "/responses" else _NAMES)


def _offer(reply: _Reply, cover: _Cover, request: bytes) -> None:
    """Count a tool step of another name towards the reply's calls."""
    if cover.seq < reply.step.seq:
        return
    method = cover.name.rpartition(".")[2].encode()
    if named := {name for name in reply.names if name == method or b'"%s"' % name in request}:
        reply.covered |= named
        reply.missing -= named
        return
    reply.covers.append(cover)
    reply.waited += 1
    if len({each.name for each in reply.covers if each.name}) >= len(reply.missing):
        reply.missing.clear()


def _may_be_sub_agent(prompt: bytes, calls: list[_Call]) -> bool:
    """False for the next turn of another conversation with the same tools."""
    same_tools = all(json.dumps(call.name).encode() in prompt for call in calls)
    return not (same_tools and _ANY_RESULT.search(prompt))


def _uncovered(results: list[_Result], covers: list[_Cover]) -> list[str]:
    names = dict.fromkeys(result.name for result in results)
    for cover in covers:
        owners = [r for r in results if _same_result(r, cover)] or [
            r for r in results if _same_arguments(r, cover)
        ]
        if not owners:
            return []
        for result in owners:
            names.pop(result.name, None)
    return [name for name in names if name]


def _same_result(result: _Result, cover: _Cover) -> bool:
    return _holds(cover.response, _leaves(_parsed(result.text) or result.text))


def _same_arguments(result: _Result, cover: _Cover) -> bool:
    return _holds(cover.request, _leaves(result.arguments))


def _holds(body: bytes, leaves: Iterator[object]) -> bool:
    """Whether there are values, and this JSON has them all."""
    spellings = [
        [json.dumps(leaf, ensure_ascii=escaped).strip('"') for escaped in (True, False)]
        for leaf in leaves
    ]
    text = body.decode(errors="replace")
    return bool(spellings) and all(one in text or other in text for one, other in spellings)


def _leaves(tree: Any) -> Iterator[object]:
    if isinstance(tree, dict | list):
        for each in tree.values() if isinstance(tree, dict) else tree:
            yield from _leaves(each)
    elif tree not in (None, ""):
        yield tree


def _was_run(result: _Result, offered: dict[str, list[str]]) -> bool:
    """False for what a framework or the agent's loop says in a tool's place."""
    if result.failed or (offered and result.name not in offered):
        return False
    given = result.arguments if isinstance(result.arguments, dict) else {}
    if any(name not in given for name in offered.get(result.name or "", ())):
        return False
    return not (_NOT_RUN.search(result.text[:300]) or _NOT_RUN.search(result.text[-100:]))


def _offered(request: Any) -> dict[str, list[str]]:
    """The tools that a prompt declares, each with the arguments that it requires."""
    found: dict[str, list[str]] = {}
    trees = [request.get(key) for key in ("tools", "functions", "toolConfig")]
    while trees:
        tree = trees.pop()
        if isinstance(tree, list):
            trees += tree
        elif isinstance(tree, dict) and "name" in tree and "tools" not in tree:
            schemas: Iterator[dict[str, Any]] = (
                each.get("json", each)
                for key, each in tree.items()
                if isinstance(each, dict) and key.startswith(("parameters", "input"))
            )
            found[tree["name"]] = next(schemas, {}).get("required") or []
        elif isinstance(tree, dict):
            if f"{tree.get('type')}_call".replace("_use_preview", "") in _BUILT_IN:
                found[tree["type"].removesuffix("_use_preview")] = []
            trees += tree.values()
    return found


def _asked_for(step: Step) -> list[_Call]:
    """The reply's calls, less those that the provider ran and answered in it."""
    body = step.response or b""
    frames = framing.frames(body, step.http)
    payloads = [body] if frames is None else [frame.payload for frame in frames]
    parts = [part for payload in payloads for part in _parts(_parsed(payload))]
    answered = {part.id for part in parts if isinstance(part, _Result) and part.id}
    calls = [part for part in parts if isinstance(part, _Call) and part.id not in answered]
    latest = {call.id or at: call for at, call in enumerate(calls)}  # a stream may repeat one
    return list(latest.values())


def _answers(calls: list[_Call], asking: Step, later: Step) -> list[_Result]:
    """The results of these calls that the later prompt has, and the asking one did not."""
    prompt = later.request or b""
    if not any(json.dumps(call.id or call.name).encode() in prompt for call in calls):
        return []
    results = _results(prompt)
    for old in _results(asking.request or b"") if results else ():
        if old in results:
            results.remove(old)
    return [
        result._replace(name=result.name or call.name, arguments=result.arguments or call.arguments)
        for call in calls
        for result in results
        if _is_answer(result, call)
    ]


def _is_answer(result: _Result, call: _Call) -> bool:
    """Ids alone are not enough: Gemini has none, and some servers number theirs from 0."""
    if call.arguments and result.arguments and call.arguments != result.arguments:
        return False
    if call.id and result.id:  # a stream's first piece may have only the start of the name
        return call.id == result.id and (result.name or call.name).startswith(call.name)
    return call.name == result.name


def _results(prompt: bytes) -> list[_Result]:
    """A prompt's results, each with the name and arguments of its call if that is there too."""
    request = _parsed(prompt)
    if not isinstance(request, dict):
        return []
    results: list[_Result] = []
    waiting: list[_Call] = []
    for part in _parts([request.get(key) for key in ("messages", "input", "contents")]):
        if isinstance(part, _Call):
            waiting.append(part)
            continue
        by_id = [call for call in waiting if part.id and call.id == part.id]
        by_order = [c for c in waiting if not (part.id and c.id) and part.name in (None, c.name)]
        for call in by_id[-1:] or by_order[:1]:
            waiting.remove(call)
            part = part._replace(name=call.name, arguments=call.arguments)
        results.append(part)
    return results


def _parts(tree: Any) -> Iterator[_Call | _Result]:
    """The calls and results anywhere in a reply or in messages, in order."""
    if isinstance(tree, list):
        for each in tree:
            yield from _parts(each)
    elif isinstance(tree, dict):
        if part := _openai(tree) or _anthropic(tree) or _gemini(tree) or _bedrock(tree):
            yield part
        elif not str(tree.get("type")).endswith(("tool_use", "tool_result", "_call")):
            yield from _parts([each for key, each in tree.items() if key != "tools"])


def _openai(node: dict[str, Any]) -> _Call | _Result | None:
    kind = str(node.get("type") or "function")
    if node.get("role") in ("tool", "function") and "parts" not in node:
        return _Result(node.get("tool_call_id"), node.get("name"), _text(node.get("content")))
    if kind.endswith("_call_output"):
        return _Result(node.get("call_id"), None, _text(node.get("output")))
    if kind in _BUILT_IN:
        return _Call(node.get("call_id"), kind.removesuffix("_call"), None)
    if kind in ("function_call", "custom_tool_call"):
        return _Call(node.get("call_id"), node["name"], _parsed(node.get("arguments")))
    function = node.get(kind) if kind in ("function", "custom") else None
    function = function or node.get("function_call")
    if isinstance(function, dict) and function.get("name") and "args" not in function:
        return _Call(node.get("id"), function["name"], _parsed(function.get("arguments")))
    return None


def _anthropic(node: dict[str, Any]) -> _Call | _Result | None:
    if node.get("type") == "tool_use":
        return _Call(node.get("id"), node["name"], node.get("input"))
    if node.get("type") == "tool_result":
        failed = bool(node.get("is_error"))
        return _Result(node.get("tool_use_id"), None, _text(node.get("content")), failed)
    return None


def _gemini(node: dict[str, Any]) -> _Call | _Result | None:
    call = node.get("functionCall") or node.get("function_call")
    if isinstance(call, dict) and call.get("name"):
        return _Call(call.get("id"), call["name"], call.get("args"))
    if result := node.get("functionResponse") or node.get("function_response"):
        response = result.get("response") or {}
        failed = bool(response.get("error"))
        # It must be an object, so clients wrap a tool's own value under a key of their choice.
        value = next(iter(response.values())) if len(response) == 1 else response
        return _Result(result.get("id"), result.get("name"), _text(value), failed)
    return None


def _bedrock(node: dict[str, Any]) -> _Call | _Result | None:
    if (use := node.get("toolUse")) and "name" in use and use.get("type") != "server_tool_use":
        return _Call(use.get("toolUseId"), use["name"], use.get("input"))
    if isinstance(result := node.get("toolResult"), dict):
        failed = result.get("status") == "error"
        return _Result(result.get("toolUseId"), None, _text(result.get("content")), failed)
    return None


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    if isinstance(content, dict) and content.keys() & {"text", "json"}:
        return _text(content.get("text", content.get("json")))
    return content if isinstance(content, str) else json.dumps(content)


def _parsed(text: Any) -> Any:
    try:
        return json.loads(text) if isinstance(text, str | bytes) else text
    except ValueError:
        return None
