"""An agent that looks a word up and asks the model, in versions that differ by their prompt."""

import os

import openai

import runreel

runreel.init(service="quiz")
client = openai.OpenAI(base_url=os.environ["MODEL_URL"], api_key="key", max_retries=0)
PROMPT = "Answer."


@runreel.tool
def look_up(number):
    with open("executed", "a") as log:  # noqa: PTH123
        log.write(".")
    return {"word": f"word {number}"}


def ask(prompt, text):
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": text}]
    reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages)
    return reply.choices[0].message.content


def answer(prompt, number):
    topic = ask("Name the topic.", str(number))
    reply = ask(prompt, f"{topic} {look_up(number)['word']}")
    return look_up(int(reply.split()[-1])) and "right" if reply.startswith("look up") else reply


@runreel.agent
def handle(number):
    return answer(PROMPT, number)


def polite(number):
    return answer("Answer. Be polite.", number)


def careful(number):
    return answer("Answer. Be careful.", number)


def corrected(number):
    return answer(PROMPT, number).replace("wrong", "right")


def swapped(number):
    """A wrapper, around a run that is itself reproduced."""
    return {"wrong": "right", "right": "wrong"}[handle(number)]


def is_right(output):
    return "right" in output
