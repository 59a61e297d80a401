"""A request and a response as they are stored, whichever framework made them."""

import gc
import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from runreel.producers.capture.state import held
from runreel.producers.capture.web import bodies
from runreel.producers.redaction import credentials, masks
from runreel.producers.sdk import agent_calls
from runreel.producers.sdk.agent_calls import AgentCall
from runreel.producers.sdk.scope import ReplayStopped, Scope
from runreel.schemas.events import REDACTED
from runreel.schemas.values import snapshots
from runreel.schemas.values.writing import dump

STEP = "request"
_MOST_BYTES = 64 << 10
_SCHEMES = ("basic", "bearer", "digest", "token")
_UNPREFIXED = ("CONTENT_TYPE", "CONTENT_LENGTH")
_BY_THE_SERVER = ("content-length", "date")
Pairs = Iterable[tuple[str, str]]


@dataclass
class Served:
    """What one call of a view was given beside plain data. It becomes the step `request`."""

    framework: str
    fields: dict[str, Any] = field(default_factory=dict)
    """Plain JSON, which the framework's module reads again in replay."""
    attached: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    """By where they are, such as `request.state`, the values that middleware has left."""
    secrets: list[str] = field(default_factory=list)

    def take_request(self, call: AgentCall, kind: type) -> Any:
        """Find the argument of this class. None if there is none, or if it is ignored."""
        for name, value in (call.input | call.left_out).items():
            if issubclass(type(value), kind):
                if name in call.ignored:
                    self.fields.setdefault("ignored", []).append(name)
                    return None
                self.fields["parameter"] = name
                return value
        return None

    def describe(
        self, call: AgentCall, method: str, path: str, query: str, headers: Pairs, **more: Any
    ) -> None:
        """Keep a request's head, and put its method and address in its place in the input."""
        query = credentials.redact_url(f"?{query}")[1:]
        self.fields |= {"method": method, "path": path, "query": query, **more}
        self.fields |= {"headers": [], "schemes": [], "jar": []}
        for name, value in headers:
            self._add_header(name.lower(), value)
        if parameter := self.fields.get("parameter"):
            call.input[parameter] = f"{method} {path}{query and '?'}{query}"

    def record(self, scope: Scope) -> None:
        """Send the step, if the run is being recorded."""
        if scope.recording is None:
            return
        attached = {
            place: {
                name: held.masked(tree, [name])
                for name, tree in _trees(values, scope).items()
                if not snapshots.holds_description(tree)
            }
            for place, values in self.attached.items()
        }
        lacking = {
            p: [n for n in given if n not in attached[p]] for p, given in self.attached.items()
        }
        # Redaction masks these, and from then on hides them wherever the run repeats them.
        taught = [{"secret": secret} for secret in self.secrets]
        content = {"framework": self.framework, **self.fields, "taught": taught}
        step = agent_calls.begin_opening_step(scope, STEP)
        step.finish(dump(content | {"attached": attached, "lacking": lacking}))

    def _add_header(self, name: str, value: str) -> None:
        if name == "cookie":
            cookies = [each.strip().partition("=") for each in value.split(";")]
            self.fields["jar"] += [cookie for cookie, is_named, _ in cookies if is_named]
            self.secrets += [secret.strip('"') for _, _, secret in cookies]
            return
        if credentials.is_secret(name):
            scheme, _, rest = value.partition(" ")
            if rest and scheme.lower() in _SCHEMES:
                self.fields["schemes"].append(f"{name} {scheme}")
                value = rest
            self.secrets.append(value)
            value = masks.for_field(value)
        self.fields["headers"].append([name, value])


def _trees(values: Mapping[str, Any], scope: Scope) -> dict[str, Any]:
    return held.trees_of(values, scope.package, (), lambda *_: None, _MOST_BYTES)


def headers_in(environ: Mapping[str, Any]) -> list[tuple[str, str]]:
    """List the headers of a WSGI environment."""
    names = [name for name in environ if name.startswith("HTTP_") or name in _UNPREFIXED]
    return [
        (n.removeprefix("HTTP_").replace("_", "-"), str(environ[n])) for n in names if environ[n]
    ]


def response(status: int | None, headers: Pairs, **content: Any) -> dict[str, Any]:
    """Give the plain data that stands for a response, without its credentials."""
    shown = {
        name.lower(): REDACTED if credentials.is_secret(name.lower()) else value
        for name, value in headers
        if name.lower() not in _BY_THE_SERVER
    }
    return {"status": status, "headers": shown} | {k: bodies.as_data(v) for k, v in content.items()}


class Missing:
    """Stands in for what a replay cannot make. It may be passed around, but using it stops."""

    def __init__(self, what: str, remedy: str, scope: Scope) -> None:
        vars(self).update(_what=what, _remedy=remedy, _scope=scope)

    def __repr__(self) -> str:
        return f"<{self._what}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._use()

    def _use(self, *_: object, **__: object) -> NoReturn:
        stop(self._scope, f"the code uses {self._what}, {self._remedy}")

    __bool__ = __call__ = __contains__ = __enter__ = __aenter__ = __iter__ = __aiter__ = _use
    __getitem__ = __setitem__ = __setattr__ = __str__ = _use


def stop(scope: Scope, reason: str) -> NoReturn:
    """End a replay as unreplayable."""
    assert scope.player
    scope.player.mark_unreplayable(reason)
    raise ReplayStopped(reason)


@dataclass
class Recorded:
    """A request as a replay finds it in the steps `request` and `request body`."""

    fields: dict[str, Any]
    body: dict[str, Any]
    scope: Scope

    @property
    def data(self) -> bytes:
        """As much of the body as was read."""
        content = self.body.get("body", b"")
        return content.encode(errors="surrogatepass") if isinstance(content, str) else content

    def overrun(self) -> NoReturn:
        """Stop, because the code reads on where the recording of the body ends."""
        stop(self.scope, "the code reads more of the request's body than the recorded run did")

    def headers(self) -> list[tuple[str, str]]:
        """List the headers, with a mask for each credential and each cookie's value."""
        schemes = dict(each.split(" ", 1) for each in self.fields["schemes"])
        changed = {"cookie": "; ".join(f"{name}={REDACTED}" for name in self.fields["jar"])}
        if self.body.get("whole") and self.data:  # a mask has another length
            changed |= {"content-length": str(len(self.data)), "transfer-encoding": ""}
        if "content_type" in self.body:
            changed["content-type"] = self.body["content_type"]
        kept = [
            (name, f"{schemes[name]} {value}" if name in schemes else value)
            for name, value in self.fields["headers"]
            if name not in changed
        ]
        return kept + [(name, value) for name, value in changed.items() if value]

    def attached(self, place: str) -> dict[str, Any]:
        """Give what middleware had left in a place, with a stand-in for what was not stored."""
        remedy = "which cannot be encoded or is over 64 KiB; read it inside runreel.value"
        lacking = self.fields["lacking"].get(place, ())
        missing = {name: Missing(f"{place}.{name}", remedy, self.scope) for name in lacking}
        return missing | dict(self.fields["attached"].get(place, {}))

    def environ(self) -> dict[str, Any]:
        """Build the request's WSGI environment."""
        fields, data = self.fields, self.data
        names = {name.upper().replace("-", "_"): value for name, value in self.headers()}
        is_whole = self.body.get("whole")
        return {n if n in _UNPREFIXED else f"HTTP_{n}": value for n, value in names.items()} | {
            "REQUEST_METHOD": fields["method"],
            "SCRIPT_NAME": fields["root"].encode().decode("latin-1"),
            "PATH_INFO": fields["path"].encode().decode("latin-1"),
            "QUERY_STRING": fields["query"],
            "REMOTE_ADDR": fields["client"],
            "SERVER_NAME": fields["server"][0],
            "SERVER_PORT": fields["server"][1],
            "SERVER_PROTOCOL": "HTTP/1.1",
            "wsgi.url_scheme": fields["scheme"],
            "wsgi.input": io.BytesIO(data) if is_whole else bodies.PartialInput(data, self.overrun),
        }


def wsgi_addresses(environ: Mapping[str, Any]) -> dict[str, Any]:
    """Give the fields of a request that say where it came from and went to."""
    server = [str(environ.get(name, "")) for name in ("SERVER_NAME", "SERVER_PORT")]
    return {"client": environ.get("REMOTE_ADDR"), "server": server}


def loaded(kind: type) -> list[Any]:
    """List the program's objects of a class, since a view does not know its application."""
    gc.unfreeze()  # a service that is loaded before it forks often freezes them out of sight
    return [each for each in gc.get_objects() if issubclass(type(each), kind)]


def register(prepare: Any, read_reply: Any) -> None:
    """Have a framework's functions called for each run, once even if two kinds ask for them."""
    if prepare not in agent_calls.preparers:
        agent_calls.preparers.append(prepare)
        agent_calls.reply_readers.append(read_reply)
