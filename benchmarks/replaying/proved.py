"""An agent for the proof's measure, in two versions. Run as a program, it records failed runs."""

import os
import sys

import openai

import runreel

runreel.init(service="proved")
client = openai.OpenAI(base_url=os.environ["MODEL_URL"], api_key="key")


@runreel.tool
def find_order(number: int) -> dict[str, int]:
    return {"days": number}


def _ask(text: str) -> str:
    messages = [{"role": "user", "content": text}]
    reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages)
    return reply.choices[0].message.content


def _answer(number: int, first: str = "", last: str = "") -> str:
    _ask(f"{first}Which order is {number}?")
    return _ask(f"{last}Tell of {find_order(number)}.")


@runreel.agent
def old(number: int) -> str:
    return _answer(number)


def last_call_edited(number: int) -> str:
    return _answer(number, last="Be careful. ")


def both_calls_edited(number: int) -> str:
    return _answer(number, "Be careful. ", "Be careful. ")


def is_right(output: str) -> bool:
    return output == "right"


if __name__ == "__main__":
    for each in range(int(sys.argv[1])):
        old(each)
