"""A support service that knows of runreel in two lines. It connects as it is imported."""

import json
import os
import subprocess
from pathlib import Path

import redis
import sqlalchemy
from fastapi import Depends, FastAPI
from openai import OpenAI
from sqlalchemy.orm import Session

import runreel

runreel.init(service="support")

engine = sqlalchemy.create_engine(os.environ["SHOP_DATABASE"], pool_size=10, pool_pre_ping=True)
chats = redis.Redis(port=int(os.environ["SHOP_REDIS"]), db=7)
model = OpenAI(base_url=os.environ["SHOP_MODEL"], api_key="key")
chats.ping()
with engine.connect() as first:
    SHOP = first.scalar(sqlalchemy.text("select name from shop"))
app = FastAPI()


def session():
    with Session(engine) as made:
        yield made


@app.post("/chats/{chat}")
@runreel.agent
def turn(chat: str, order: int, database: Session = Depends(session)):  # noqa: B008
    history = [json.loads(each) for each in chats.lrange(chat, 0, -1)]
    select = sqlalchemy.text("select days from orders where id = :id")
    days = database.scalar(select, {"id": order})
    policy = Path("data/policy.csv").read_text()
    stamp = subprocess.run(["date", "+%N"], capture_output=True, text=True, check=True).stdout
    asked = {"role": "user", "content": f"{SHOP}: order {order}, {days} days; {policy} {stamp}"}
    reply = model.chat.completions.create(model="gpt-4o-mini", messages=[*history, asked])
    chats.rpush(chat, json.dumps(asked))
    database.execute(sqlalchemy.text("insert into turns values (:chat)"), {"chat": chat})
    database.commit()
    return {"reply": reply.choices[0].message.content, "hours": days * 24}
