"""A Faust agent that does nothing, as shipped. Prints the CPU seconds that its messages took.

Arguments: the broker, the topic, the number of messages, and a folder.
"""

import asyncio
import os
import sys
import time

import faust

broker, topic, count, folder = sys.argv[1:]
loop = asyncio.new_event_loop()
asyncio.set_event_loop(loop)
app = faust.App(
    f"empty-{os.getpid()}",
    loop=loop,
    broker=f"kafka://{broker}",
    datadir=folder,
    web_enabled=False,
    topic_allow_declare=False,
    topic_disable_leader=True,
    value_serializer="raw",
    key_serializer="raw",
)


@app.agent(app.topic(topic), name="nothing")
async def nothing(stream: faust.StreamT[bytes]) -> None:
    """Count the messages, and exit at the last."""
    seen, began = 0, 0.0
    async for _ in stream:
        seen, began = seen + 1, began or time.process_time()
        if seen == int(count):
            print(time.process_time() - began, flush=True)
            os._exit(0)


worker = faust.Worker(app, loop=loop, quiet=True, redirect_stdouts=False, override_logging=False)
worker.spinner = None
worker.execute_from_commandline()
