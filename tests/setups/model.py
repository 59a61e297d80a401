"""A stand-in model that reserves the order which it was last asked about, and then answers."""

import json
import re

from tests.kit.model_server import chunk, completion, events
from tests.setups.world import LEDGER

SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


def answer(path, body):
    request = json.loads(body)
    said = json.dumps(request["messages"])
    asked = list(re.finditer(r"Reserve order (A-\d+)", said))[-1]
    order, since = asked[1], said[asked.end() :]
    result = re.search(r"\d+ are left|there is no order", since)
    final = result and f"For {order}: {result[0]}."
    tools = [tool["function"]["name"] for tool in request.get("tools") or ()]

    if "next_thought" in said:  # DSPy
        name, arguments = ("submit", {"answer": final}) if final else ("reserve", {"order": order})
        if not tools:
            calls = json.dumps({"tool_calls": [{"name": name, "args": arguments}]})
            fields = {"next_thought": "Go on.", "tool_calls": calls, "completed": ""}
            return _reply(request, "\n".join(f"[[ ## {k} ## ]]\n{v}\n" for k, v in fields.items()))
        return _reply(request, None, name, arguments)
    if "<code>" in said:  # smolagents' code agent
        code = f"final_answer({final!r})" if final else f"print(reserve({order!r}))"
        return _reply(request, f"Thought: go on.\n<code>\n{code}\n</code>")
    if "bash" in tools:  # mini-swe-agent
        reserve = f'echo {order} >> {LEDGER}; echo "$(wc -l < {LEDGER})" are left'
        command = f"{SUBMIT}; echo {final}" if final else reserve
        return _reply(request, None, "bash", {"command": command})
    if not final:
        return _reply(request, None, "reserve", {"order": order})
    if "final_answer" in tools:
        return _reply(request, None, "final_answer", {"answer": final})
    return _reply(request, final)


def _reply(request, text, tool=None, arguments=None):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    call = {"id": f"call{len(request['messages'])}", "type": "function", "function": function}
    if not request.get("stream"):
        return completion(text, tool and [call])
    delta = {"tool_calls": [call | {"index": 0}]} if tool else {"content": text}
    usage = {"prompt_tokens": 11, "completion_tokens": 3, "total_tokens": 14}
    last = chunk({}, "tool_calls" if tool else "stop", usage=usage)
    return events([chunk({"role": "assistant"} | delta), last])
