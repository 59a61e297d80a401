"""The set-up that the variable SETUP names, with runreel's two lines. As a script it serves."""

import asyncio
import inspect
import json
import os

import runreel
from tests.setups import builders
from tests.setups.world import QUESTIONS

name, prompt, url = json.loads(os.environ["SETUP"])
handle = runreel.agent(getattr(builders, name)(prompt, url))
runreel.init()


async def serve():
    for chat, question in QUESTIONS:
        await handle(chat, question)


if __name__ == "__main__":
    if inspect.iscoroutinefunction(handle):
        asyncio.run(serve())
    else:
        for chat, question in QUESTIONS:
            handle(chat, question)
