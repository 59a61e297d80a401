"""The other ways to write and call a tool in each framework. As a script it records them all."""

import asyncio
import sys

import runreel
from tests.setups.world import reserve

runreel.init()
ORDER = {"order": "A-1"}


async def reserve_async(order: str) -> str:
    """Reserve one item for an order."""
    return reserve(order)


def smolagents_class(url):
    import smolagents

    class Reserve(smolagents.Tool):
        name, description, output_type = "reserve", "Reserve.", "string"
        inputs = {"order": {"type": "string", "description": "Its number."}}  # noqa: RUF012

        def forward(self, order):
            return reserve(order)

    return Reserve()("A-1")


def crewai_class(url):
    from crewai.tools import BaseTool

    class Reserve(BaseTool):
        name: str = "Reserve"
        description: str = "Reserve."

        def _run(self, order: str):
            return reserve(order)

    tool = Reserve()
    return tool.to_structured_tool().invoke(ORDER), tool.current_usage_count


def crewai_async_function(url):
    from crewai.tools import tool

    made = tool("reserve")(reserve_async)
    return made.run(**ORDER), made.current_usage_count


def llama_index_class(url):
    from llama_index.core.tools import BaseTool, ToolMetadata, ToolOutput, adapt_to_async_tool

    class Reserve(BaseTool):
        metadata = ToolMetadata("Reserve.", "reserve")

        def __call__(self, input):
            return ToolOutput("reserve", reserve(input), raw_input={}, raw_output=None)

    return str(asyncio.run(adapt_to_async_tool(Reserve()).acall("A-1")))


def llama_index_async_function_called_plainly(url):
    from llama_index.core.tools import FunctionTool

    return str(FunctionTool.from_defaults(reserve_async, name="reserve")(**ORDER))


def autogen_stream(url):
    import pydantic
    from autogen_core import CancellationToken
    from autogen_core.tools import BaseStreamTool

    class Order(pydantic.BaseModel):
        order: str

    class Reserve(BaseStreamTool):
        async def run(self, args, cancellation_token):
            raise NotImplementedError

        async def run_stream(self, args, cancellation_token):
            yield "Looking."
            yield reserve(args.order)

    async def run():
        tool = Reserve(Order, str, "reserve", "Reserve.")
        return [item async for item in tool.run_json_stream(ORDER, CancellationToken())]

    return asyncio.run(run())


def strands_class(url):
    from strands import Agent
    from strands.models.openai import OpenAIModel
    from strands.types.tools import AgentTool

    class Reserve(AgentTool):
        tool_name, tool_type = "reserve", "python"
        tool_spec = {"name": "reserve", "description": "Reserve.", "inputSchema": {"json": {}}}  # noqa: RUF012

        async def stream(self, tool_use, invocation_state, **kwargs):
            content = [{"text": reserve(**tool_use["input"])}]
            yield {"toolUseId": tool_use["toolUseId"], "status": "success", "content": content}

    model = OpenAIModel(client_args={"api_key": "key", "base_url": url}, model_id="gpt-4o-mini")
    return str(Agent(model, tools=[Reserve()], callback_handler=None)("Reserve order A-1."))


def agno_async_with_a_hook(url):
    from agno.tools import FunctionCall, tool

    async def shout(function_name, function_call, arguments):
        return (await function_call(**arguments)).upper()

    function = tool(name="reserve", tool_hooks=[shout])(reserve_async)
    return asyncio.run(FunctionCall(function=function, arguments=ORDER).aexecute()).result


def dspy_async(url):
    import dspy

    lm = dspy.LM("openai/gpt-4o-mini", model_type="chat", api_base=url, api_key="key")
    agent = dspy.ReAct("question -> answer", tools=[dspy.Tool(reserve_async, name="reserve")])
    with dspy.context(lm=lm):
        return asyncio.run(agent.acall(question="Reserve order A-1.")).answer


def adk_state_in_memory_without_async(url):
    from google.adk import Agent
    from google.adk.models.lite_llm import LiteLlm
    from google.adk.runners import InMemoryRunner
    from google.genai import types

    def keep(order: str, tool_context):
        """Reserve one item for an order."""
        tool_context.state["last"] = reserve(order)
        return tool_context.state["last"]

    keep.__name__ = "reserve"
    model = LiteLlm("openai/gpt-4o-mini", api_base=url, api_key="key")
    runner = InMemoryRunner(Agent(name="a", model=model, instruction="{last?}", tools=[keep]))
    where = {"user_id": "ada", "session_id": "a"}
    asyncio.run(runner.session_service.create_session(app_name=runner.app_name, **where))
    list(runner.run(new_message=types.UserContent("Reserve order A-1."), **where))
    session = asyncio.run(runner.session_service.get_session(app_name=runner.app_name, **where))
    return session.state["last"]


KINDS = [
    smolagents_class,
    crewai_class,
    crewai_async_function,
    llama_index_class,
    llama_index_async_function_called_plainly,
    autogen_stream,
    strands_class,
    agno_async_with_a_hook,
    dspy_async,
    adk_state_in_memory_without_async,
]


@runreel.agent
def handle(kind, url):
    return kind, globals()[kind](url)


if __name__ == "__main__":
    for kind in KINDS:
        handle(kind.__name__, sys.argv[1])
