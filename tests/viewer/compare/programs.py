"""An agent that carries out a program of calls, and random programs with one difference planted."""

import asyncio
import copy
import itertools
import json
import random
from dataclasses import dataclass, field

import httpx

import runreel
from tests.kit.model_server import completion

PROGRAMS = {}
"""By case. The agent's input is only the case, so that another program stands for other code."""
MODEL = {"url": None}
CALLS = {}
"""By tag, for the tools and the model to find their answers."""


@dataclass(eq=False)
class Call:
    """`kind` is a tool's name, `model`, `agent` or `lanes`. The tag is in the call's request."""

    kind: str
    tag: str
    asked: int = 1
    answer: object = None
    system: str = "Be brief."
    temperature: float = 0
    raises: bool = False
    signs_off: str = ""
    bodies: list = field(default_factory=list)
    """The calls of a sub-agent, or of each lane."""


def _answer(tag):
    if CALLS[tag].raises:
        raise LookupError("no such order")
    return CALLS[tag].answer


@runreel.tool
async def find(tag, where):
    return _answer(tag)


@runreel.tool
async def price(tag, where):
    return _answer(tag)


@runreel.tool
async def report(tag, found):
    return "sent"


def model(path, body):
    """For a ModelServer."""
    call = CALLS[json.loads(body)["messages"][-1]["content"].split()[0]]
    text = call.answer if isinstance(call.answer, str) else json.dumps(call.answer)
    return completion(None, [{"id": "1", "function": {"name": "find", "arguments": text}}])


async def _ask(call):
    said = [("system", call.system), ("user", f"{call.tag} {call.asked}")]
    messages = [{"role": role, "content": text} for role, text in said]
    body = {"model": "gpt-4o-mini", "messages": messages, "temperature": call.temperature}
    async with httpx.AsyncClient(verify=False, trust_env=False) as client:
        reply = await client.post(f"{MODEL['url']}/v1/chat/completions", json=body)
    return reply.json()["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]


async def _carry_out(calls):
    found = []
    for call in calls:
        CALLS[call.tag] = call
        if not runreel.current_run().replaying:  # so that lanes take other turns each time
            for _ in range(TURNS.randrange(4)):
                await asyncio.sleep(0)
        where = {"order": {"lines": [{"sku": "A"}, {"quantity": call.asked}]}}
        if call.kind == "lanes":
            found.append(await asyncio.gather(*map(_carry_out, call.bodies)))
        elif call.kind == "agent":
            found.append(await helper(call.tag, where))
        elif call.kind == "model":
            found.append(await _ask(call))
        elif call.kind == "report":
            await report(call.tag, found)
        else:
            try:
                found.append(await {"find": find, "price": price}[call.kind](call.tag, where))
            except LookupError:
                found.append(None)
    return found


TURNS = random.Random(0)


@runreel.agent
async def helper(tag, where):
    return [await _carry_out(CALLS[tag].bodies[0]), CALLS[tag].signs_off]


@runreel.agent
async def agent(case):
    return await _carry_out(PROGRAMS[case])


def order():
    return {
        "order": {"customer": {"name": "Ada", "address": {"city": "Bath"}}, "lines": [{"n": 1}]}
    }


def tool(tag, kind="find"):
    return Call(kind, tag, answer=order())


def program(chance):
    """Tools of two names, models, lanes and sub-agents, up to three deep."""
    tags = (f"<{number}>" for number in itertools.count())

    def body(depth):
        kinds = ["find", "find", "find", "price", "model", *["lanes", "agent"] * (depth < 2)]
        calls = []
        for kind in chance.choices(kinds, k=chance.randint(1, 5 - depth)):
            inner = {"lanes": chance.randint(2, 3), "agent": 1}.get(kind, 0)
            bodies = [body(depth + 1) for _ in range(inner)]
            calls.append(Call(kind, next(tags), answer=order(), bodies=bodies))
        # What a report is given changes with any answer before it, so a difference has echoes.
        return calls + [Call("report", next(tags))] * (chance.random() < 0.5)

    return body(0)


def places(calls, agent_tag=None):
    """Yields each list of calls with each index in it, and the sub-agent that makes those calls."""
    for index, call in enumerate(calls):
        yield calls, index, agent_tag
        for inner in call.bodies:
            yield from places(inner, call.tag if call.kind == "agent" else agent_tag)


def tags_in(call):
    return {call.tag, *(calls[i].tag for each in call.bodies for calls, i, _ in places(each))}


TOOLS = ("find", "price")
STEPS = (*TOOLS, "model", "agent")
IN_CODE = {
    "argument": STEPS,
    "skip": STEPS,
    "extra": (*STEPS, "lanes", "report"),
    "extra at the end": (*STEPS, "lanes", "report"),
    "repeat": TOOLS,
    "swap": STEPS,
    "other tool": TOOLS,
    "system": ("model",),
    "temperature": ("model",),
    "sub-agent's output": ("agent",),
}
"""The differences that new code can make, each with the kinds of call that it fits."""
IN_ANSWERS = {
    "value": (*TOOLS, "model"),
    "type": (*TOOLS, "model"),
    "field": (*TOOLS, "model"),
    "error": TOOLS,
    "invalid JSON": ("model",),
}


@dataclass
class Planted:
    """A program before and after, and where they differ."""

    kind: str
    old: list
    new: list
    tag: str
    """Of the call that differs, or of the extra one."""
    agent_tag: str | None
    following: set
    """For an extra call, the tags of what came next in its lane."""


def planted(seed, kinds):
    """The kinds take turns, by the seed."""
    chance, kind = random.Random(seed), list(kinds)[seed % len(kinds)]
    while True:
        new = copy.deepcopy(old := program(chance))
        fitting = [
            (calls, at, owner)
            for calls, at, owner in places(new)
            if calls[at].kind in kinds[kind]
            if kind != "swap" or (calls[at + 1 :] and calls[at + 1].kind in STEPS)
        ]
        if fitting:
            calls, at, owner = chance.choice(fitting)
            tag, following = _plant(kind, calls, at, chance)
            return Planted(kind, old, new, tag, owner, following)


def _plant(kind, calls, at, chance):
    call = calls[at]
    match kind:
        case "extra" | "extra at the end" | "repeat":
            at = {"extra": at, "repeat": at + 1}.get(kind, len(calls))
            extra = call if kind == "repeat" else tool("<extra>", chance.choice((*TOOLS, "model")))
            calls.insert(at, extra)
            return extra.tag, tags_in(calls[at + 1]) if calls[at + 1 :] else set()
        case "argument":
            call.asked = 2
        case "skip":
            del calls[at]
        case "swap":
            calls[at : at + 2] = calls[at + 1], call
            return call.tag, {calls[at].tag}
        case "other tool":
            call.kind = "price" if call.kind == "find" else "find"
        case "system":
            call.system = "Be kind."
        case "temperature":
            call.temperature = 1
        case "sub-agent's output":
            call.signs_off = "Bye."
        case "value":
            call.answer["order"]["customer"]["address"]["city"] = "York"
        case "type":
            call.answer["order"]["lines"][0]["n"] = "1"
        case "field":
            del call.answer["order"]["customer"]["address"]["city"]
        case "error":
            call.raises = True
        case "invalid JSON":
            call.answer = json.dumps(call.answer)[:-1]
    return call.tag, set()
