import pytest

from tests.kit.commands import runreel_process, script, spawn

SERVICE = """
    from __future__ import annotations

    from typing import Annotated

    import runreel
    from fastapi import Depends, FastAPI, Request
    from fastapi.responses import StreamingResponse
    from sqlalchemy import create_engine, text
    from sqlalchemy.orm import Session

    runreel.init(service="shop")
    engine, app = create_engine("sqlite:///shop.db"), FastAPI()
    app.state.greeting = "Hello"

    def session():
        with Session(engine) as made:
            yield made

    @runreel.tool(ignore=["db"])
    def draw(db):
        return db.scalar(text("select random()"))

    @app.post("/chat")
    @runreel.agent
    async def chat(request: Request, db: Annotated[Session, Depends(session)]):
        asked = await request.json()
        assert isinstance(db, Session) and not db.new

        def words():
            yield f"{request.app.state.greeting} {asked['name']}, "
            yield str(draw(db))

        return StreamingResponse(words())

    if __name__ == "__main__":
        from fastapi.testclient import TestClient

        for name in ("Ann", "Bob"):
            print(TestClient(app).post("/chat", json={"name": name}).text)
"""


@pytest.mark.long
def test_a_sealed_worker_replays_a_streaming_view_with_a_sqlalchemy_session():
    served = spawn(*script("service.py", SERVICE))
    assert served.out.startswith("Hello Ann, "), served.err
    options = "--where", "true", "--agent", "service:chat", "--workers=1", "--json"
    done = runreel_process("replay", *options)
    assert [row["verdict"] for row in done.rows] == ["reproduced"] * 2, done
