"""One agent behind each kind of server. It notes each run that returns in the file NOTES."""

import asyncio
import os
import sys
import threading
import time

import runreel

runreel.init(service=os.environ["STOP"])
notes = os.open(os.environ["NOTES"], os.O_WRONLY | os.O_APPEND)


@runreel.tool
def look_up(seconds):
    time.sleep(seconds)


@runreel.tool
async def look_up_async(seconds):
    await asyncio.sleep(seconds)


@runreel.agent
def handle():
    look_up(0.005)
    look_up(0.03)
    return runreel.current_run().id


@runreel.agent
async def handle_async():
    await look_up_async(0.005)
    await look_up_async(0.03)
    return runreel.current_run().id


def noted(run_id):
    os.write(notes, f"{run_id}\n".encode())
    return run_id.encode()


def wsgi(environ, start_response):
    body = noted(handle())
    start_response("200 OK", [])
    return [body]


async def asgi(scope, receive, send):
    if scope["type"] == "http":
        body = noted(await handle_async())
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": body})


def work():
    while True:
        noted(handle())


if "--preload" in sys.argv:
    noted(handle())  # so that the workers are forked from a process that records

if __name__ == "__main__":
    for _ in range(3):
        threading.Thread(target=work).start()
    work()
