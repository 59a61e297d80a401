"""The same views in each framework, served for real and replayed with no server."""

import asyncio
import inspect
import json
import threading
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

import django
import fastapi
import flask
import httpx
import openai
import pydantic
import pytest
from django import http, urls
from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.views import View
from fastapi import Cookie, Depends, Header, Request, responses, security

import runreel
from tests.kit import web
from tests.kit.model_server import streamed
from tests.kit.web import last_run, note

BEARER, SESSION = "hushed7Qx9Lm2Vb8Zr4", "hushed3Hk5Tw1Nc6Yp0"
SECRETS = {
    "authorization": f"Bearer {BEARER}",
    "cookie": f"sid={SESSION}; a=hushed",
    "x-shop": "7",
}
model = SimpleNamespace(client=None)


@runreel.tool
def ask(*given):
    return f"asked {len(given)}"


def words(then):
    try:
        chunks = model.client.chat.completions.create(model="m", messages=[], stream=True)
        yield from (chunk.choices[0].delta.content or "" for chunk in chunks)
        if then == "raise":
            raise ValueError("after the model")
        while then == "go on":
            yield "and on " * 1000
    finally:
        ask("clean-up")


api = fastapi.FastAPI(title="views")


@api.middleware("http")
async def tenant(request, call_next):
    request.state.tenant, request.state.lock = "acme", threading.Lock()
    return await call_next(request)


@api.post("/chat/{number}")
@runreel.agent
async def api_chat(request: Request, number: int):
    note()
    is_json = "json" in request.headers["content-type"]
    body = await request.json() if is_json else dict(await request.form())
    seen = request.headers["x-shop"], request.query_params["q"], request.state.tenant, number
    logins = request.headers["authorization"].split()[1], request.cookies["sid"]
    response = responses.JSONResponse([ask(body, *seen, *logins), body["text"]], 201)
    response.set_cookie("sid", "hushed-anew")
    return response


streaming_api = fastapi.FastAPI()


@streaming_api.get("/stream")
@runreel.agent
def api_stream(request: Request):
    note()
    return responses.StreamingResponse(words(request.query_params["then"]))


site = flask.Flask("views")
site.secret_key = "for tests"
site.before_request(lambda: setattr(flask.g, "tenant", "acme"))


@site.post("/chat/<int:number>")
@runreel.agent
def flask_chat(number):
    note()
    request = flask.request
    body = request.json if request.is_json else request.form.to_dict()
    seen = request.headers["x-shop"], request.args["q"], flask.g.tenant, number
    logins = request.authorization.token, request.cookies["sid"]
    response = flask.jsonify([ask(body, *seen, *logins), body["text"]])
    response.set_cookie("sid", "hushed-anew")
    return response, 201


@site.get("/stream")
@runreel.agent
def flask_stream():
    note()
    return flask.Response(flask.stream_with_context(words(flask.request.args["then"])))


def django_tenant(respond):
    def middleware(request):
        request.tenant = "acme"
        return respond(request)

    return middleware


class DjangoChat(View):
    @runreel.agent
    def post(self, request, number):
        note()
        is_json = request.content_type == "application/json"
        body = json.loads(request.body) if is_json else request.POST.dict()
        seen = request.headers["x-shop"], request.GET["q"], request.tenant, self.kwargs["number"]
        logins = request.headers["authorization"].split()[1], request.COOKIES["sid"]
        response = http.JsonResponse([ask(body, *seen, *logins), body["text"]], safe=False)
        response.status_code = 201
        response.set_cookie("sid", "hushed-anew")
        return response


@runreel.agent
def django_stream(request):
    note()
    return http.StreamingHttpResponse(words(request.GET["then"]))


urlpatterns = [
    urls.path("chat/<int:number>", DjangoChat.as_view()),
    urls.path("stream", django_stream),
]
if not settings.configured:
    settings.configure(
        ROOT_URLCONF=__name__,
        MIDDLEWARE=[f"{__name__}.django_tenant"],
        ALLOWED_HOSTS=["127.0.0.1"],
        LOGGING_CONFIG=None,
        TIME_ZONE=None,
    )
    django.setup()

CHATS = {
    "fastapi": (lambda: web.asgi(api), api_chat),
    "flask": (lambda: web.wsgi(site), flask_chat),
    "django": (lambda: web.wsgi(WSGIHandler()), DjangoChat.post),
    "django on asgi": (lambda: web.asgi(ASGIHandler()), DjangoChat.post),
}
STREAMS = {
    "fastapi": (lambda: web.asgi(streaming_api), api_stream),
    "flask": (lambda: web.wsgi(site), flask_stream),
    "django": (lambda: web.wsgi(WSGIHandler()), django_stream),
}


@pytest.fixture(autouse=True)
def shop():
    runreel.init(service="shop")


def reproduced(run, view):
    result = runreel.replay(run, view)
    assert result.verdict == "reproduced" and not result.changes, result
    return result.output


def stored(run):
    return repr([run.events, [step.request for step in run.steps]])


@pytest.mark.parametrize(
    "framework", [*list(CHATS)[:3], pytest.param("django on asgi", marks=pytest.mark.long)]
)
def test_a_view_reproduces_with_no_server_and_stores_no_credential(framework):
    serve, view = CHATS[framework]
    fields, runs = {"text": "héllo", "password": "hushed-1"}, []
    multipart = {name: (None, value) for name, value in fields.items()}
    with serve() as client:
        for body in ({"json": fields}, {"data": fields}, {"files": multipart}):
            answer = client.post("/chat/3?q=why&api_key=hushed-2", headers=SECRETS, **body)
            assert (answer.status_code, answer.json()) == (201, ["asked 7", "héllo"])
            assert answer.cookies["sid"] == "hushed-anew"
            runs.append(last_run())
    for run in runs:
        assert run.steps[-1].arguments["given"][1:5] == ("7", "why", "acme", 3)
        assert "hushed" not in stored(run)
        output = reproduced(run, view)
        assert (output["status"], json.loads(output["body"])) == (201, ["asked 7", "héllo"])


@pytest.mark.parametrize("framework", STREAMS)
def test_a_run_lasts_until_its_streamed_response_ends_fails_or_is_left(framework, server):
    serve, view = STREAMS[framework]
    model.client = openai.OpenAI(base_url=server.url, api_key="sk-hushed")
    server.answer = lambda path, body: streamed("a", "b")
    with serve() as client:
        assert client.get("/stream?then=end").text == "ab"
        good = last_run()
        with pytest.raises(httpx.RemoteProtocolError):
            client.get("/stream?then=raise")
        failed = last_run()
        with client.stream("GET", "/stream?then=go on") as answer:
            next(chunk for chunk in answer.iter_text() if "and on" in chunk)
        left = last_run()
    server.stop()
    assert [run.failed for run in (good, failed, left)] == [False, True, False]
    assert str(failed.error) == "ValueError: after the model"
    for run in (good, failed, left):
        assert [step.kind for step in run.steps].count("model") == 1
        reproduced(run, view)
    assert good.output[1:] == reproduced(good, view)[1:] == ["a", "b", ""]
    assert good.steps[-1].name == failed.steps[-1].name == "ask"


def test_a_client_that_hangs_up_while_the_stream_waits_fails_no_run():
    app = fastapi.FastAPI()

    @app.get("/")
    @runreel.agent
    async def view(request: Request):
        note()

        async def items():
            yield ask("first")
            while not await request.is_disconnected():
                await asyncio.sleep(30)

        return responses.StreamingResponse(items())

    with web.asgi(app) as client:
        with client.stream("GET", "/") as answer:
            next(answer.iter_text())
        run = last_run()
    assert (run.failed, run.ended.ending, run.output[1:]) == (False, "cancelled", ["asked 1"])
    reproduced(run, view)


class Ticket(pydantic.BaseModel):
    text: str


class Shelf:
    """Like a session: it cannot be encoded, and connects to nothing until it is used."""

    made, closed = 0, 0

    def __init__(self, lock):
        Shelf.made += 1
        self.name = "shelf"


def lock():
    return threading.Lock()


async def shelf(lock=Depends(lock)):  # noqa: B008
    try:
        yield Shelf(lock)
    finally:
        Shelf.closed += 1


def connected():
    with Path("audit.log").open("a") as log:
        yield log


def refusing(token: str = Depends(security.OAuth2PasswordBearer("login"))):
    if token != BEARER:
        raise fastapi.HTTPException(401)
    return Shelf(None)


def served_once(view, **request):
    app = fastapi.FastAPI()
    app.post("/")(view)
    with web.asgi(app) as client:
        assert client.post("/", headers=SECRETS, **request).status_code == 200
        return last_run()


@pytest.mark.parametrize("is_async", [False, True])
def test_what_fastapi_injects_is_recorded_masked_or_made_again(is_async):
    def view(
        ticket: Ticket,
        db: Annotated[Shelf, Depends(shelf)],
        login: Annotated[security.HTTPAuthorizationCredentials, Depends(security.HTTPBearer())],
        response: fastapi.Response,
        later: fastapi.BackgroundTasks,
        authorization: str = Header(),
        sid: str = Cookie(),
        x_shop: int = Header(),
    ):
        note()
        response.headers["x-shop"] = "seen"
        later.add_task(done.append, "later")
        return ask(ticket, db.name, login.credentials, authorization, sid, x_shop)

    async def async_view(**given):
        return view(**given)

    async_view.__signature__ = inspect.signature(view)
    agent, done, Shelf.made, Shelf.closed = (
        runreel.agent(async_view if is_async else view),
        [],
        0,
        0,
    )
    run = served_once(agent, json={"text": "Hi"})
    assert run.input["x_shop"] == 7 and "hushed" not in stored(run)
    assert reproduced(run, agent) == "asked 6"
    assert (Shelf.made, Shelf.closed, done) == (2, 2, ["later"])


@pytest.mark.parametrize(
    ("dependency", "said"), [(refusing, "the dependency db"), (connected, "the seal stopped")]
)
def test_a_dependency_that_cannot_be_made_again_is_named_with_a_remedy(dependency, said):
    def view(request: Request, db=Depends(dependency)):  # noqa: B008
        note()
        return ask(bool(db))

    agent = runreel.agent(view)
    run = served_once(agent)
    Path("audit.log").unlink(missing_ok=True)
    result = runreel.replay(run, agent)
    assert not Path("audit.log").exists()
    assert result.verdict == "unreplayable", result
    assert said in result.reason and "let it return plain data" in result.reason


def test_what_is_ignored_is_not_stored_and_may_be_passed_to_a_tool():
    look = runreel.tool(lambda request, db: request.headers["x-shop"], ignore=["request", "db"])
    uses = []

    @runreel.agent(ignore=["request", "db"])
    async def view(request: Request, db=Depends(connected)):  # noqa: B008
        note()
        return [look(request, db), *(request.method for _ in uses)]

    run = served_once(view)
    assert "x-shop" not in stored(run) and reproduced(run, view) == ["7"]
    uses.append("a new line")
    result = runreel.replay(run, view)
    assert result.verdict == "unreplayable" and "ignore=" in result.reason


@pytest.mark.parametrize("use", ["body", "lock"])
def test_new_code_that_needs_what_was_not_recorded_says_so(use):
    app, needs = flask.Flask(f"needs {use}"), []
    app.before_request(lambda: setattr(flask.g, "lock", threading.Lock()))

    @app.post("/")
    @runreel.agent
    def view():
        note()
        if needs:
            return flask.request.get_data() if use == "body" else str(flask.g.lock.locked())
        return "fine"

    assert app.test_client().post("/", data="unread").text == "fine"
    run = last_run()
    assert "unread" not in stored(run) and reproduced(run, view) == "fine"
    needs.append(use)
    result = runreel.replay(run, view)
    assert result.verdict == "unreplayable" and use in result.reason


def test_flasks_session_a_form_that_was_parsed_early_and_a_stream_in_a_tuple():
    app = flask.Flask("tuples")
    app.secret_key = "for tests"
    app.before_request(lambda: flask.request.form and None)

    @app.post("/")
    @runreel.agent
    def view():
        note()
        flask.session["turns"] = turns = flask.session.get("turns", 0) + 1
        return (ask(turns, word) for word in flask.request.form.getlist("w")), {"x-turns": turns}

    client = app.test_client()
    for _ in range(2):
        assert client.post("/", data={"w": ["a", "b"]}).text == "asked 2asked 2"
    run = last_run()
    assert run.steps[-1].arguments == {"given": (2, "b")}
    assert reproduced(run, view)[0] == {"status": 200, "headers": {"x-turns": "2"}}


def test_an_agent_that_a_view_merely_calls_records_no_request():
    app, agent = flask.Flask("calls"), runreel.agent(lambda text: note() or ask(text))
    app.get("/")(lambda: agent("Hi"))
    answer = app.test_client().get("/")
    assert "vary" not in answer.headers and [s.name for s in last_run().steps] == ["ask"]


def test_a_body_past_the_limit_reaches_the_view_and_is_named():
    runreel.init(service="shop", max_payload_bytes=5000)

    @runreel.agent
    async def view(request: Request):
        note()
        return sum([len(piece) async for piece in request.stream()])

    run = served_once(view, content=b"x" * 200_000)
    assert run.output == 200_000 and "max_payload_bytes" in run.unreplayable
