import asyncio
import copy
import gc
import itertools
import json
import sys
import textwrap
import threading
import weakref
from collections import defaultdict, deque
from dataclasses import dataclass, field
from pathlib import Path

import openai
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import runreel
from runreel.producers.capture.state import changes, methods
from runreel.schemas import values
from runreel.schemas.values.writing import dump
from tests.kit.commands import cli
from tests.kit.model_server import completion

SYSTEM = {"role": "system", "content": "Be brief."}


@pytest.fixture(autouse=True)
def shop():
    runreel.init(service="shop")


@runreel.tool
def ask(*prompt):
    return f"reply {len(str(prompt))}"


def runs_of(*calls):
    """Each call's trajectory. The agents here leave their run's id in `ids`."""
    ids.clear()
    for call in calls:
        call()
    runreel.flush()
    return [runreel.reproduce(each) for each in list(ids)]


ids = []


def note():
    ids.append(runreel.current_run().id)


def turns(chat, count=3):
    return runs_of(*(lambda n=n: chat.turn(f"message {n}") for n in range(count)))


def verdicts(runs, agent):
    return [runreel.replay(run, agent).verdict for run in runs]


class Chat:
    url = ""

    def __init__(self, user):
        self.user = user
        self.history = [dict(SYSTEM)]
        self.client = openai.OpenAI(base_url=self.url, api_key="sk-hushed")
        self.lock = threading.Lock()

    @runreel.agent
    def turn(self, text):
        note()
        with self.lock:
            self.history.append({"role": "user", "content": f"{self.user}: {text}"})
            answer = self.client.chat.completions.create(model="m", messages=self.history)
            self.history.append(answer.choices[0].message)
        return self.history


def test_each_turn_of_two_chats_reproduces_alone_in_any_order(server, monkeypatch):
    monkeypatch.setattr(Chat, "url", server.url)
    server.answer = lambda path, body: completion(f"Reply {len(server.requests)}.")
    ann, bob = Chat("ann"), Chat("bob")
    runs = runs_of(*(lambda c=c, n=n: c.turn(n) for n in range(3) for c in (ann, bob)))
    server.stop()
    history, before = ann.history, copy.deepcopy(ann.history)

    for at in (5, 0, 3, 3, 4, 1, 2):
        result = runreel.replay(runs[at], Chat.turn)
        assert (result.verdict, len(result.output)) == ("reproduced", 3 + at // 2 * 2)
    assert verdicts(runs[::-2], bob.turn) == ["reproduced"] * 3
    assert verdicts(runs[::2], lambda text: ann.turn(text)) == ["reproduced"] * 3
    assert ann.history is history and history == before


@pytest.mark.long
def test_a_fork_of_a_late_turn_sends_the_edited_prompt_with_the_history(server, monkeypatch):
    monkeypatch.setattr(Chat, "url", server.url)
    run = turns(Chat("ann"))[2]
    monkeypatch.setitem(SYSTEM, "content", "Be thorough.")
    (result,) = runreel.fork(run.run_id, Chat.turn, max_calls=1)
    before, after = (json.loads(body)["messages"] for _, _, body in server.requests[2:])
    assert after == [SYSTEM, *before[1:]] and len(after) == 6
    assert verdicts([runreel.reproduce(result.fork_run_id)], Chat.turn) == ["reproduced"]


class Memory:
    def __init__(self):
        self.rules, self.notes = "Remember.", []


@dataclass(frozen=True)
class Said:
    text: str


class Mixed:
    STYLE = "Be kind."
    PROMPTS = ("Be brief.", "Transcript:", "Use the tools.", "Remember.")

    def __init__(self):
        self.window, self.transcript = [self.PROMPTS[0]], self.PROMPTS[1]
        self.options = {"prompt": self.PROMPTS[2], "turns": 0}
        self.memory = Memory()
        self.memory.rules = self.PROMPTS[3]
        self.alias, self.helpers = self.memory.notes, [Memory()]
        self.recent, self.by_length = deque(maxlen=2), defaultdict(lambda: ["new"])
        self.connection, self.gone = None, True

    @runreel.agent
    def turn(self, text):
        note()
        self.connection = self.connection or threading.Lock()
        self.window = [self.window[0], *self.window[1:][-1:], Said(text)]
        self.transcript += f"\n{text}"
        self.options["turns"] += 1
        self.alias.append(text)
        self.helpers[0].notes.append(Memory())
        self.recent.append(text)
        self.by_length[self.options["turns"] % 2].append(text)
        return ask(
            *(self.STYLE, self.window, self.transcript, self.options, vars(self.memory)),
            *([n.rules for n in self.helpers[0].notes], self.recent, dict(self.by_length)),
            vars(self).pop("gone", None),
        )


def test_every_shape_of_history_comes_back():
    live = Mixed()
    runs = turns(live, 4)
    assert verdicts(runs, Mixed.turn) == verdicts(runs[::-1], live.turn) == ["reproduced"] * 4
    assert live.options["turns"] == len(live.memory.notes) == 4
    assert not any(prompt.encode() in runs[3].steps[0].response for prompt in Mixed.PROMPTS[:3])
    assert runreel.faults().causes == {}


@pytest.mark.parametrize("edited", range(5))
def test_an_edit_to_a_prompt_diverges_in_every_turn(edited, monkeypatch):
    runs = turns(Mixed())
    *prompts, style = [
        "Be rude." if at == edited else text
        for at, text in enumerate([*Mixed.PROMPTS, Mixed.STYLE])
    ]
    monkeypatch.setattr(Mixed, "PROMPTS", prompts)
    monkeypatch.setattr(Mixed, "STYLE", style)
    for run in runs:
        result = runreel.replay(run, Mixed.turn)
        assert result.verdict == "diverged" and "Be rude." in "".join(result.divergence.diff)


def test_a_prompt_that_is_edited_on_the_live_object_diverges():
    live = Mixed()
    runs = turns(live)
    live.transcript = "Another opening:"
    assert verdicts(runs, live.turn) == ["diverged"] * 3


class Turn:
    @runreel.agent
    def turn(self, text):
        note()
        self.history.append(text)
        return ask(self.user, self.system, self.history)


class Written(Turn):
    FALLBACK = "Be brief."

    def __init__(self, name, history=None, system=None):
        self.user = name
        self.history = list(history or [])
        self.system = system or self.FALLBACK


@dataclass
class Declared(Turn):
    user: str
    history: list = field(default_factory=list)
    system: str = "Be brief."


class Modelled(pydantic.BaseModel, Turn):
    user: str
    history: list = pydantic.Field(default_factory=list)
    system: str = "Be brief."


@pytest.mark.parametrize("kind", [Written, Declared, Modelled])
def test_a_constructors_arguments_are_recorded_and_its_defaults_are_not(kind):
    user = {"name" if kind is Written else "user": "ann"}
    runs = turns(kind(**user, history=["loaded from a store"]))
    assert runs[0].steps[0].result == {"arguments": user | {"history": ["loaded from a store"]}}
    assert verdicts(runs, f"{__name__}:{kind.__name__}.turn") == ["reproduced"] * 3


def test_a_class_that_cannot_be_made_says_what_to_do():
    class Needy(Turn):
        def __init__(self, lock):
            self.lock, self.user, self.system, self.history = lock, "ann", "", []

        turn = runreel.agent(lambda self, text: Turn.turn.__wrapped__(self, text), name="turn")

    Needy.turn.__qualname__ = f"{Needy.__qualname__}.turn"
    runs = turns(Needy(threading.Lock()))
    result = runreel.replay(runs[2], Needy.turn)
    assert result.verdict == "unreplayable"
    assert "'lock'" in result.reason and "module:instance.method" in result.reason
    assert verdicts(runs, Needy(None).turn) == ["reproduced"] * 3


class Logging(Declared):
    def __init__(self, user="ann"):
        super().__init__(user)
        Path("made.log").write_text(user)


def test_a_constructor_runs_under_the_seal():
    (run,) = turns(Logging("ann"), 1)
    Path("made.log").unlink()
    result = runreel.replay(run, f"{__name__}:Logging.turn")
    assert result.verdict == "unreplayable" and "the seal stopped a change to" in result.reason
    assert not Path("made.log").exists()


class Holder:
    def __init__(self, api_key):
        self.api_key, self.token, self.logins = api_key, None, {}

    @runreel.agent
    def turn(self, text):
        note()
        return ask(bool(self.token), text)


def test_secrets_on_self_are_never_stored():
    chat = Holder("hushed-1")
    first = turns(chat, 1)
    chat.token, chat._password, chat.signing_key = "hushed-2", "hushed-3", b"hushed-4"
    chat.logins = {7: {"auth": ("ann", "hushed-5")}, "dsn": "postgres://ann:hushed-6@db/shop"}
    runs = first + turns(chat, 1)
    stored = repr([step.result for run in runs for step in run.steps])
    assert "REDACTED" in stored and "hushed" not in stored
    assert verdicts(runs, Holder.turn) == ["reproduced"] * 2


def test_a_path_rule_finds_a_field_on_self():
    runreel.init(service="shop", redact_paths=["profile.email"])
    chat = Holder("key")
    chat.profile = {}
    turns(chat, 1)
    chat.profile["email"] = "ann@example.com"
    (run,) = turns(chat, 1)
    assert b"email" in run.steps[0].response and b"ann@" not in run.steps[0].response


def test_what_is_too_large_or_cannot_be_encoded_is_named_and_ignoring_it_is_not(monkeypatch):
    class Heavy:
        def __init__(self):
            self.index, self.cache, self.jobs = "x" * 2000, {}, []

        @runreel.agent(ignore=["self.cache"])
        def turn(self, text):
            note()
            self.cache[text] = "cached"
            self.jobs.append(threading.Lock())
            return ask(text)

    monkeypatch.setattr(methods, "MOST_BYTES", 1000)
    runs = turns(Heavy(), 2)
    assert [step.name for step in runs[1].steps] == ["ask"]
    assert [each.target.split()[0] for each in runs[1].uncaptured] == ["self.index", "self.jobs"]
    assert verdicts(runs, Heavy.turn) == ["reproduced"] * 2


def test_a_nested_agent_on_a_lasting_object_is_restored_once():
    bot = Declared("ann")

    @runreel.agent
    async def handle(text):
        note()
        return bot.turn(text), bot.turn("and?"), list(bot.history)

    runs = runs_of(*(lambda n=n: asyncio.run(handle(n)) for n in range(3)))
    assert verdicts(runs[::-3][:1], bot.turn) == ["reproduced"]
    assert verdicts(runs[::3], handle) == ["reproduced"] * 3
    assert len(bot.history) == 6


def test_a_recording_without_state_replays_as_it_did():
    runreel.init(service="shop", skip_capture=["state"])
    runs = turns(Declared("ann"))
    runreel.init(service="shop")
    assert [len(run.steps) for run in runs] == [1, 1, 1]
    assert verdicts(runs, Declared("ann").turn) == ["reproduced"] * 3


def test_recording_keeps_no_object_alive_and_wakes_no_lazy_one():
    class Lazy(threading.local):
        __class__ = __repr__ = property(lambda self: pytest.fail("woken"))

    chat = Declared("ann")
    chat.lazy, chat.callback = Lazy(), chat.turn
    turns(chat, 2)
    gone = weakref.ref(chat)
    del chat
    gc.collect()
    assert gone() is None


SCALARS = st.none() | st.integers(2, 5) | st.text("ab$", max_size=2)
TREES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(SCALARS, inner, max_size=3)
)


@settings(max_examples=60)
@given(TREES, TREES)
def test_the_changes_between_two_values_turn_one_into_the_other(old, new):
    trees = [json.loads(values.encode({"held": each}).data) for each in (old, new)]
    thing = {"held": old}
    changes.apply(values.decode(dump(list(changes.between(*trees)))), thing)
    assert thing == {"held": new}


MODULE = """
    import runreel

    runreel.init(service="chat")
    ask = runreel.tool(lambda prompt: len(prompt), name="ask")

    class Chat:
        def __init__(self, user="ann"):
            self.history = ["Be brief."]

        @runreel.agent
        def turn(self, text):
            self.history += [text, ask([*self.history, text])]

    bot = Chat()
"""


@pytest.mark.long
@pytest.mark.parametrize("name", ["Chat", "bot"])
def test_a_sealed_worker_replays_a_method_by_its_class_or_its_instance(name, monkeypatch):
    Path("chats.py").write_text(textwrap.dedent(MODULE))
    monkeypatch.syspath_prepend(Path.cwd())
    chats = [__import__("chats").Chat() for _ in range(2)]
    del sys.modules["chats"]
    for turn, chat in itertools.product(range(3), chats):
        chat.turn(f"{turn} of {id(chat)}")
    runreel.flush()
    done = cli(
        "replay", "--where", "true", "--agent", f"chats:{name}.turn", "--workers=1", "--json"
    )
    assert [row["verdict"] for row in done.rows] == ["reproduced"] * 6, done
