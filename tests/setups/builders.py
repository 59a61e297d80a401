"""Twelve agents as their frameworks' guides write them. None of them knows of runreel.

Each function takes the prompt and the model's address, and gives `handle(chat, question)`.
"""

import sqlite3

from tests.setups.world import reserve

MODEL = "gpt-4o-mini"


def smolagents_tool_calling(prompt, url, kind="ToolCallingAgent"):
    import smolagents

    model = smolagents.OpenAIModel(MODEL, api_base=url, api_key="key")
    agent = getattr(smolagents, kind)(
        tools=[smolagents.tool(reserve)], model=model, instructions=prompt, verbosity_level=-1
    )

    def handle(chat, question):
        return str(agent.run(question))

    return handle


def smolagents_code(prompt, url):
    return smolagents_tool_calling(prompt, url, "CodeAgent")


def crewai(prompt, url):
    from crewai import LLM, Agent, Crew, Task
    from crewai.tools import tool

    def handle(chat, question):
        llm = LLM(model=f"openai/{MODEL}", base_url=url, api_key="key")
        clerk = Agent(role="Clerk", goal=prompt, backstory="New.", tools=[tool(reserve)], llm=llm)
        task = Task(description=question, expected_output="One line.", agent=clerk)
        return Crew(agents=[clerk], tasks=[task]).kickoff().raw

    return handle


def llama_index(prompt, url):
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.llms.openai import OpenAI

    llm = OpenAI(model=MODEL, api_base=url, api_key="key")
    agent = FunctionAgent(tools=[reserve], llm=llm, system_prompt=prompt)

    async def handle(chat, question):
        return str(await agent.run(question))

    return handle


def autogen(prompt, url):
    from autogen_agentchat.agents import AssistantAgent
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    client = OpenAIChatCompletionClient(model=MODEL, base_url=url, api_key="key")

    async def handle(chat, question):
        agent = AssistantAgent(
            "clerk", client, tools=[reserve], system_message=prompt, reflect_on_tool_use=True
        )
        return (await agent.run(task=question)).messages

    return handle


def adk(prompt, url):
    from google.adk import Agent, Runner
    from google.adk.models.lite_llm import LiteLlm
    from google.adk.sessions.sqlite_session_service import SqliteSessionService
    from google.genai import types

    model = LiteLlm(f"openai/{MODEL}", api_base=url, api_key="key")
    agent = Agent(
        name="clerk",
        model=model,
        instruction=prompt,
        tools=[reserve],
        on_tool_error_callback=lambda error, **_: {"error": str(error)},
    )
    sessions = SqliteSessionService("chats.db")
    runner = Runner(
        app_name="shop", agent=agent, session_service=sessions, auto_create_session=True
    )

    async def handle(chat, question):
        message = types.UserContent(question)
        events = runner.run_async(user_id="ada", session_id=chat, new_message=message)
        return [(event.id, event.timestamp, event.content) async for event in events]

    return handle


def strands(prompt, url):
    from strands import Agent, tool
    from strands.models.openai import OpenAIModel

    model = OpenAIModel(client_args={"api_key": "key", "base_url": url}, model_id=MODEL)

    def handle(chat, question):
        agent = Agent(model, tools=[tool(reserve)], system_prompt=prompt, callback_handler=None)
        return str(agent(question))

    return handle


def agno(prompt, url):
    from agno.agent import Agent
    from agno.models.openai import OpenAIChat

    model = OpenAIChat(MODEL, base_url=url, api_key="key")
    agent = Agent(model=model, tools=[reserve], instructions=prompt, add_datetime_to_context=True)

    def handle(chat, question):
        answer = agent.run(question, session_id=chat)
        return answer.run_id, answer.content

    return handle


def dspy(prompt, url):
    import dspy

    lm = dspy.LM(f"openai/{MODEL}", model_type="chat", api_base=url, api_key="key")
    agent = dspy.ReAct(dspy.Signature("question -> answer", prompt), tools=[reserve])

    def handle(chat, question):
        with dspy.context(lm=lm):
            return agent(question=question).answer

    return handle


def mini_swe_agent(prompt, url):
    from minisweagent.agents.default import DefaultAgent
    from minisweagent.environments.local import LocalEnvironment
    from minisweagent.models.litellm_model import LitellmModel

    def handle(chat, question):
        options = {"api_base": url, "api_key": "key"}
        model = LitellmModel(model_name=f"openai/{MODEL}", model_kwargs=options)
        agent = DefaultAgent(
            model, LocalEnvironment(), system_template=prompt, instance_template="{{task}}"
        )
        return agent.run(question)

    return handle


def langgraph(prompt, url):
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    model = ChatOpenAI(model=MODEL, base_url=url, api_key="key").bind_tools([reserve])

    def think(state):
        return {"messages": [model.invoke([("system", prompt), *state["messages"]])]}

    builder = StateGraph(MessagesState).add_node(think)
    builder.add_node("tools", ToolNode([reserve], handle_tool_errors=True))
    builder.add_edge(START, "think").add_edge("tools", "think")
    builder.add_conditional_edges("think", tools_condition)
    graph = builder.compile(SqliteSaver(sqlite3.connect("chats.db", check_same_thread=False)))

    def handle(chat, question):
        config = {"configurable": {"thread_id": chat}}
        return graph.invoke({"messages": [("user", question)]}, config)

    return handle


def openai_agents(prompt, url):
    import agents
    import openai

    def build():
        client = openai.AsyncOpenAI(base_url=url, api_key="key")
        model = agents.OpenAIChatCompletionsModel(MODEL, client)
        tools = [agents.function_tool(reserve, failure_error_function=lambda _, error: str(error))]
        return agents.Agent(name="clerk", instructions=prompt, model=model, tools=tools)

    sessions = {chat: agents.SQLiteSession(chat, "chats.db") for chat in "abcd"}

    async def handle(chat, question):
        return (await agents.Runner.run(build(), question, session=sessions[chat])).final_output

    return handle
