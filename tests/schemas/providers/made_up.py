"""A provider that does not exist, as one file. It shares no name with any real format."""

import re

from runreel.schemas.providers.provider import Call, Provider, Reply, Result, Tool, pick

_ROLES = {"rules": "system", "person": "user", "machine": "assistant"}


class Oracle(Provider):
    name = "oracle"
    path = re.compile(r"/consult$")
    tool_names = re.compile(rb'"use":\s*"(\w+)"')
    count_names = ("heard", "spoken")

    def is_request(self, body):
        return "dialogue" in body

    def prompt(self, request):
        return list(request["dialogue"])

    def tools(self, request):
        return request["skills"]

    def read_tool(self, declared):
        return [Tool(declared["skill"], declared["takes"])] if "skill" in declared else None

    def read_message(self, message):
        if speaker := pick(message, "speaker"):
            return {"role": _ROLES[speaker], "content": message["says"]}
        return None

    def read_block(self, block):
        if "use" in block:
            return Call(None, block["use"], block["on"])
        return Result(None, block["used"], block["gave"]) if "used" in block else None

    def is_reply(self, body):
        return "prophecy" in body

    def read_reply(self, bodies, http):
        [body] = bodies
        return Reply([body["prophecy"]], body["oracle"], body["because"], body["meter"])
