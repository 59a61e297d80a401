"""One small story, a weather question answered with one tool call, in each imported format."""

import json

TRACE = "0af7651916cd43dd8448eb211c80319c"
ROOT, ASK, LOOK, TELL = (f"019c5e97-0000-7000-8000-00000000000{n}" for n in range(1, 5))
QUESTION, FOUND, ANSWER, ARGUMENTS = "Is it warm in Zürich?", "21 °C", "Yes.", {"city": "Zürich"}
USER = {"role": "user", "content": QUESTION}
CALL = {
    "id": "c1",
    "type": "function",
    "function": {"name": "weather", "arguments": json.dumps(ARGUMENTS)},
}
ASKING = {"role": "assistant", "content": None, "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "c1", "content": FOUND}
TELLING = {"role": "assistant", "content": ANSWER}
USE = {"type": "tool_use", "id": "c1", "name": "weather", "input": ARGUMENTS}
RETURNED = {
    "type": "tool_result",
    "tool_use_id": "c1",
    "content": [{"type": "text", "text": FOUND}],
}
CACHED = {"input_tokens": 4, "cache_read_input_tokens": 16, "output_tokens": 2}


def at(second):
    return f"2026-02-14T12:00:0{second}Z"


ATIF = {
    "schema_version": "ATIF-v1.7",
    "session_id": "s",
    "agent": {"name": "forecaster", "version": "2", "model_name": "m"},
    "steps": [
        {"step_id": 1, "source": "user", "message": QUESTION, "timestamp": at(0)},
        {
            "step_id": 2,
            "source": "agent",
            "message": "",
            "tool_calls": [
                {"tool_call_id": "c1", "function_name": "weather", "arguments": ARGUMENTS}
            ],
            "observation": {"results": [{"source_call_id": "c1", "content": FOUND}]},
            "metrics": {"prompt_tokens": 10, "completion_tokens": 1},
        },
        {
            "step_id": 3,
            "source": "agent",
            "message": ANSWER,
            "metrics": {"prompt_tokens": 20, "completion_tokens": 2, "cached_tokens": 16},
        },
    ],
    "final_metrics": {"total_prompt_tokens": 30, "total_completion_tokens": 3},
}
SWE_AGENT = {
    "history": [USER, ASKING | {"action": "weather Zürich"}],
    "trajectory": [
        {"action": "weather Zürich", "response": "", "observation": FOUND},
        {"action": "", "response": ANSWER, "observation": ""},
    ],
    "info": {
        "exit_status": "submitted",
        "model_stats": {"tokens_sent": 30, "tokens_received": 3, "total_cost": 9},
    },
}
ANTHROPIC = {
    "system": "Be brief.",
    "model": "m",
    "messages": [
        USER,
        {"role": "assistant", "content": [USE], "usage": {"input_tokens": 10, "output_tokens": 1}},
        {"role": "user", "content": [RETURNED]},
        {"role": "assistant", "content": [{"type": "text", "text": ANSWER}], "usage": CACHED},
    ],
    "usage": {"input_tokens": 30, "output_tokens": 3},
}


def logged(number, message, **fields):
    line = {"sessionId": ROOT, "uuid": f"u{number}", "timestamp": at(number)}
    return line | {"type": message["role"], "message": message | fields}


CLAUDE_CODE = [
    {"type": "summary", "summary": "Weather", "leafUuid": "u4"},
    logged(0, USER),
    logged(1, ANTHROPIC["messages"][1], id="a", content=[{"type": "thinking", "thinking": "Hm."}]),
    logged(2, ANTHROPIC["messages"][1], id="a"),
    logged(3, ANTHROPIC["messages"][2]),
    logged(4, ANTHROPIC["messages"][3], id="b"),
]
STEPS = [
    {"run_id": "r1", "step": 9, "prompt": QUESTION, "response": None, "tool": "weather"}
    | {"args": ARGUMENTS, "tool_out": FOUND, "input_tokens": 10, "output_tokens": 1},
    {"run_id": "r1", "step": 10, "prompt": None, "response": ANSWER, "tool": None}
    | {"args": None, "tool_out": None, "input_tokens": 20, "output_tokens": 2},
]


def observation(own, kind, second, asked, answered, **usage):
    return {
        "id": own,
        "traceId": TRACE,
        "parentObservationId": None if own == ROOT else ROOT,
        "type": kind,
        "name": "weather" if kind == "TOOL" else "step",
        "startTime": at(second),
        "endTime": at(second + 1),
        "input": asked,
        "output": answered,
        "usageDetails": usage,
    }


OBSERVATIONS = [
    observation(ROOT, "AGENT", 0, QUESTION, ANSWER, input=30, output=3),
    observation(ASK, "GENERATION", 1, [USER], ASKING, input=10, output=1, total=11),
    observation(LOOK, "TOOL", 2, ARGUMENTS, FOUND),
    observation(
        TELL, "GENERATION", 3, [USER, ASKING, RESULT], TELLING, input=4, input_cached=16, output=2
    ),
]
SCORE = {"id": "s", "traceId": TRACE, "name": "success", "value": 0, "dataType": "BOOLEAN"}
LANGFUSE = {"id": TRACE, "timestamp": at(0), "observations": OBSERVATIONS, "scores": [SCORE]}


def listed(own, kind, second, asked, answered, tokens=(0, 0)):
    return {
        "id": own,
        "trace_id": ROOT,
        "parent_run_id": None if own == ROOT else ROOT,
        "run_type": kind,
        "name": "weather" if kind == "tool" else "step",
        "start_time": at(second)[:-1],
        "end_time": at(second + 1)[:-1],
        "inputs": asked,
        "outputs": answered,
        "prompt_tokens": tokens[0],
        "completion_tokens": tokens[1],
    }


LANGSMITH = [
    listed(ROOT, "chain", 0, {"question": QUESTION}, {"output": ANSWER}, (30, 3)),
    listed(ASK, "llm", 1, {"messages": [USER]}, {"choices": [{"message": ASKING}]}, (10, 1)),
    listed(LOOK, "tool", 2, {"input": repr(ARGUMENTS)}, {"output": FOUND}),
    listed(TELL, "llm", 3, {"messages": [USER, ASKING, RESULT]}, TELLING, (20, 2)),
]
RECORDS = {
    "atif": [ATIF],
    "swe-agent": [SWE_AGENT],
    "anthropic": [ANTHROPIC],
    "claude-code": CLAUDE_CODE,
    "steps": STEPS,
    "langfuse": [LANGFUSE],
    "langsmith": LANGSMITH,
}


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
