"""An imported transcript drives an agent that a framework runs, and that framework's tools."""

import pytest

import runreel
from tests.replayer.rebuilding.test_imported_runs import MESSAGES, imported

NOWHERE = {"base_url": "http://127.0.0.1", "api_key": "none"}


def find(order: str, limit: int = 10) -> dict:
    """Finds an order."""
    raise SystemExit("a tool was executed")


def with_langgraph(question):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    model = ChatOpenAI(model="m", **NOWHERE).bind_tools([find])
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([find]))
    graph.add_edge(START, "model").add_edge("tools", "model")
    graph.add_conditional_edges("model", tools_condition)
    state = graph.compile().invoke({"messages": [("system", "Help."), ("user", question)]})
    return state["messages"][-1].content


async def with_pydantic_ai(question):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("m", provider=OpenAIProvider(**NOWHERE))
    return (await Agent(model, instructions="Help.", tools=[find]).run(question)).output


async def with_openai_agents(question):
    import agents
    import openai

    model = agents.OpenAIChatCompletionsModel("m", openai.AsyncOpenAI(**NOWHERE))
    agent = agents.Agent("a", instructions="Help.", model=model, tools=[agents.function_tool(find)])
    config = agents.RunConfig(tracing_disabled=True)
    return (await agents.Runner.run(agent, question, run_config=config)).final_output


@pytest.mark.long
@pytest.mark.parametrize("agent", [with_langgraph, with_pydantic_ai, with_openai_agents])
def test_a_frameworks_own_tools_are_answered(agent):
    result = runreel.replay(imported({"messages": MESSAGES}), agent)
    assert (result.verdict, result.output) == ("reproduced", "In 2 and 5 days."), result
