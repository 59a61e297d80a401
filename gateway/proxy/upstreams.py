"""Where a call may go, and which headers go with it. Pure."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from yarl import URL

from runreel.errors import RunreelError
from runreel.gateway.proxy.refusals import Refusal

Headers = list[tuple[str, str]]
_HOP_BY_HOP = re.compile(r"connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade")
# The second line's can make a load balancer in front of the upstream choose another host or path.
_NOT_FORWARDED = re.compile(
    r"host|content-length|accept-encoding|expect|x-runreel-.*"
    r"|forwarded|x-forwarded-.*|x-original-.*|x-rewrite-url"
)
_STEPS_UP = re.compile(r"(^|[/\\])\.\.([/\\;?#\s\0]|$)")
_MOST_ENCODINGS = 4


def checked(upstreams: Mapping[str, str]) -> dict[str, URL]:
    """Each upstream's address by its name. Raises RunreelError if either is unusable."""
    bases = {}
    for name, address in upstreams.items():
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII):
            raise RunreelError(f"the upstream {name!r} needs a name of letters, digits, _, . and -")
        try:
            base = URL(address)
        except ValueError:
            base = URL()
        extras = base.user or base.password or base.query_string or base.fragment
        if base.scheme not in ("http", "https") or not base.host or extras:
            raise RunreelError(
                f"the upstream {name} must be an http:// or https:// address, with no user or "
                "query: agents send their own credentials"
            )
        bases[name] = base
    return bases


def target(bases: Mapping[str, URL], raw_path: str, raw_query: str) -> URL:
    """The URL that a call goes to. Its host and the start of its path come from `bases` alone."""
    name, slash, rest = raw_path.removeprefix("/proxy/").partition("/")
    if (base := bases.get(name)) is None:
        known = f"the setting upstreams has {', '.join(bases) or 'none'}"
        raise Refusal(404, f"no upstream is named {name[:100]!r}; {known}")
    plain = rest
    for _ in range(_MOST_ENCODINGS):
        plain = unquote(plain)
    if _STEPS_UP.search(plain) or plain != unquote(plain):
        raise Refusal(400, "a path may not step out of its upstream's address with `..`")
    return URL.build(
        scheme=base.scheme,
        authority=base.raw_authority,
        path=base.raw_path.rstrip("/") + slash + rest,
        query_string=raw_query,
        encoded=True,
    )


def forwarded(headers: Iterable[tuple[str, str]], token: str | None) -> Headers:
    """The headers for the upstream, less the gateway's token.

    They ask for an answer that is not compressed, so that it can be redacted.
    """
    kept = [
        (name, value)
        for name, value in end_to_end(headers)
        if not _NOT_FORWARDED.fullmatch(name.lower()) and value.rpartition(" ")[2] != token
    ]
    return [*kept, ("Accept-Encoding", "identity")]


def end_to_end(headers: Iterable[tuple[str, str]]) -> Headers:
    """The headers less those that belong to one connection."""
    headers = list(headers)
    listed = ",".join(value for name, value in headers if name.lower() == "connection")
    own = {name.strip() for name in listed.lower().split(",")}
    return [
        (name, value)
        for name, value in headers
        if not (_HOP_BY_HOP.fullmatch(name.lower()) or name.lower() in own)
    ]
