"""Each turn of a chat replays alone from a framework's checkpointer, store or session."""

import asyncio
import operator
import sqlite3
from typing import Annotated, TypedDict

import openai
import pytest

import runreel
from tests.kit.commands import sql
from tests.kit.runs import latest, record
from tests.setups import builders, model

THREAD = {"configurable": {"thread_id": "ada"}}


def all_runs():
    runreel.flush()
    return [runreel.reproduce(id) for (id,) in sql("select run_id from runs order by started_at")]


def verdicts(runs, agent):
    results = [runreel.replay(run, agent) for run in reversed(runs)]
    return [(r.verdict, r.reason, r.divergence) for r in results if r.verdict != "reproduced"]


def dump():
    return list(sqlite3.connect("chats.db").iterdump())


@pytest.mark.parametrize("build", [builders.langgraph, builders.openai_agents])
def test_five_turns_reproduce_and_the_live_session_is_unchanged(build, server):
    server.answer = model.answer
    handle = runreel.agent(build("Be kind.", server.url))
    runreel.init()
    for turn in range(5):
        if asyncio.iscoroutine(answer := handle("a", f"Reserve order A-{turn}.")):
            asyncio.run(answer)
    runs, before = all_runs(), dump()
    assert b"A-0" in server.requests[-1][2]
    server.stop()

    assert len(runs) == 5
    assert verdicts(runs, handle) == []
    assert "Be rude." in str(runreel.replay(runs[3], build("Be rude.", server.url)).divergence)
    assert dump() == before
    assert sql("select distinct uncaptured from runs") == [([],)]


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


def one_node(node, saver, **options):
    from langgraph.graph import START, StateGraph

    return (
        StateGraph(Notes).add_node("only", node).add_edge(START, "only").compile(saver, **options)
    )


@pytest.fixture
def saver():
    from langgraph.checkpoint.memory import InMemorySaver

    return InMemorySaver()


def test_a_fix_to_a_node_is_fixed_although_it_saves_something_else(saver):
    def turn(node):
        return lambda: one_node(node, saver).invoke({"notes": ["hi"]}, THREAD)

    runreel.init()
    run = record(runreel.agent(turn(lambda state: {"notes": [state["notes"][5]]})))
    result = runreel.replay(run, turn(lambda state: {"notes": state["notes"]}), changed="the node")
    assert (result.verdict, result.reason) == ("fixed", None)


def test_reading_back_something_else_than_was_saved_diverges(saver):
    def turn(note):
        graph = one_node(lambda state: {"notes": [note]}, saver)

        def handle():
            graph.invoke({"notes": []}, THREAD)
            state = graph.get_state(THREAD)
            return state.values, [each.values for each in graph.get_state_history(state.config)]

        return handle

    runreel.init()
    run = record(runreel.agent(turn("kind")))
    assert verdicts([run], turn("kind")) == []
    assert "rude" in str(runreel.replay(run, turn("rude")).divergence)


@pytest.mark.parametrize("how", ["sync", "async"])
def test_parallel_nodes_that_are_interrupted_and_resumed_replay_with_their_ids(how, saver):
    from langchain_core.messages import AIMessage
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.types import Command, Send, interrupt

    def work(number):
        return {"messages": [AIMessage(interrupt("May I?") if number == 2 else "Done.")]}

    builder = StateGraph(MessagesState).add_node("work", work)
    builder.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(3)])
    graph = builder.compile(saver)

    @runreel.agent
    def turn(reply):
        given = Command(resume=reply) if reply else {"messages": []}
        return graph.invoke(given, THREAD) if how == "sync" else graph.ainvoke(given, THREAD)

    runreel.init()
    for reply in (None, "Yes."):
        answer = turn(reply) if how == "sync" else asyncio.run(turn(reply))
    assert [message.content for message in answer["messages"]] == ["Done.", "Done.", "Yes."]
    before = repr((saver.storage, saver.writes))
    assert verdicts(all_runs(), turn) == []
    assert repr((saver.storage, saver.writes)) == before


def test_a_checkpointer_that_failed_fails_again_in_replay():
    from langgraph.checkpoint.memory import InMemorySaver

    class Full(InMemorySaver):
        is_full = True

        def put(self, *args, **kwargs):
            if self.is_full:
                raise OSError("the disk is full")
            return super().put(*args, **kwargs)

    saver = Full()
    turn = runreel.agent(lambda: one_node(lambda _: {}, saver).invoke({"notes": []}, THREAD))
    runreel.init()
    run = record(turn)
    saver.is_full = False
    result = runreel.replay(run, turn)
    assert (result.verdict, str(result.exception)) == ("reproduced", "the disk is full")


def test_a_stores_reads_are_answered_and_its_writes_compared():
    from langgraph.store.memory import InMemoryStore

    store, space = InMemoryStore(), ("users", "ada")
    store.put(space, "visits", {"count": 1})

    def visit(step=1):
        found = store.get(space, "visits")
        store.put(space, "visits", {"count": found.value["count"] + step})
        return type(found).__name__, [item.dict() for item in store.search(space)]

    runreel.init()
    run = record(runreel.agent(visit))
    store.put(space, "visits", {"count": 7})
    assert verdicts([run], visit) == []
    assert runreel.replay(run, lambda: visit(2)).verdict == "diverged"
    assert store.get(space, "visits").value == {"count": 7}


def test_a_session_with_no_base_class_replays_and_can_be_forked(server):
    import agents

    class Memory:
        session_id, session_settings = "ada", None

        def __init__(self):
            self.items = []

        async def get_items(self, limit=None):
            return list(self.items)

        async def add_items(self, items):
            self.items += items

    memory = Memory()

    @runreel.agent
    async def turn(text):
        client = openai.AsyncOpenAI(base_url=server.url, api_key="key")
        agent = agents.Agent(
            "clerk", model=agents.OpenAIChatCompletionsModel("gpt-4o-mini", client)
        )
        return (await agents.Runner.run(agent, text, session=memory)).final_output

    runreel.init()
    for text in ("One.", "Two."):
        asyncio.run(turn(text))
    runs = all_runs()
    assert verdicts(runs, turn) == []
    server.queue.append(model.completion("Something else."))
    runreel.fork(runs[1].run_id, turn, from_step=1)
    assert not server.queue
    assert len(memory.items) == 4


def test_the_agents_sdk_still_knows_its_sessions_own_reader():
    import agents

    runreel.init()
    session = agents.SQLiteSession("ada")
    assert session.get_items == session._windowed_get_items


def test_a_run_recorded_without_state_replays_as_it_did():
    from langgraph.checkpoint.memory import InMemorySaver

    def turn():
        return one_node(lambda _: {"notes": ["hi"]}, InMemorySaver()).invoke({"notes": []}, THREAD)

    runreel.init(skip_capture=["state"])
    runreel.agent(turn)()
    run = latest()
    runreel.init()
    assert not run.steps
    assert verdicts([run], turn) == []
