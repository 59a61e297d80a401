"""An agent with three planted bugs. Run as a program, it records a fleet."""

import contextlib
import os
import sys

import openai

import runreel

runreel.init(service="shop", version="1")
client = openai.OpenAI(base_url=os.environ.get("MODEL_URL", "http://model.invalid"), api_key="key")


@runreel.tool
def find_order(number):
    order = {"id": f"A-{number}", "price": 5 + number % 90, "items": 1 + number % 3}
    if number % 50 == 0:
        del order["price"]
    return order | {"items": 0} if number % 50 == 1 else order


@runreel.tool
def delivery(order):
    return "unknown" if int(order[2:]) % 50 == 2 else "shipped"


def answer(number, price_of):
    order = find_order(number)
    price = price_of(order)
    for _ in range(4):
        if (status := delivery(order["id"])) != "unknown":
            break
    ask = [{"role": "user", "content": f"{order['id']} costs {price} and is {status}"}]
    reply = client.chat.completions.create(model="gpt-4o-mini", messages=ask)
    return reply.choices[0].message.content, price / order["items"]


@runreel.agent
def handle(number):
    return answer(number, lambda order: order["price"])


def handle_fixed(number):
    return answer(number, lambda order: order.get("price", 0))


if __name__ == "__main__":
    for number in range(int(sys.argv[1])):
        with contextlib.suppress(KeyError, ZeroDivisionError):
            handle(number)
