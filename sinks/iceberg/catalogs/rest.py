"""PyIceberg's REST catalog, with a timeout on each request and a wait when told to slow down.

This file has the one use of a private part of PyIceberg, which is pinned exactly.
"""

import logging
import random
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.utils.config import Config, merge_config
from requests import ConnectTimeout, PreparedRequest, ReadTimeout, Response, Session, Timeout

from runreel.aws_sessions import CONNECT_SECONDS, SILENT_SECONDS
from runreel.sinks.s3.properties import count, seconds

_CONNECT, _SILENCE = "rest.client.connection-timeout-ms", "rest.client.socket-timeout-ms"
_RETRIES = "rest.client.max-retries"
_DEFAULTS = {
    _CONNECT: str(CONNECT_SECONDS * 1000),
    _SILENCE: str(SILENT_SECONDS * 1000),
    _RETRIES: "5",
    "rest.sigv4.max-retries": "0",  # its ten would each wait out the timeout
}
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.5, 10

log = logging.getLogger("runreel")


def connect(name: str, properties: Mapping[str, Any]) -> RestCatalog:
    """Open the catalog, as `load_catalog` would with PyIceberg's own configuration file."""
    merged: Any = merge_config(Config().get_catalog_config(name) or {}, dict(properties))
    return _TimedCatalog(name, **_DEFAULTS | merged)


class _TimedCatalog(RestCatalog):
    def _config_headers(self, session: Session) -> None:
        """Private: the one hook that sees a session before it fetches a token or the config."""
        super()._config_headers(session)
        timeouts = tuple(seconds(self.properties, name) / 1000 for name in (_CONNECT, _SILENCE))
        retries = count(self.properties, _RETRIES)
        vars(session)["send"] = partial(_send, session.send, timeouts, retries)


def _send(
    send: Callable[..., Response],
    timeouts: tuple[float, ...],
    retries: int,
    request: PreparedRequest,
    **options: Any,
) -> Response:
    """Even a commit may be sent again: if it was applied, its requirements no longer hold."""
    for attempt in range(retries + 1):
        try:  # a copy, since signing changes it
            response = send(request.copy(), **options | {"timeout": timeouts})
        except ConnectTimeout as error:
            said = f"the REST catalog took no connection in {timeouts[0]:g} s ({_CONNECT})"
            raise Timeout(said) from error
        except ReadTimeout as error:
            said = f"the REST catalog did not answer in {timeouts[1]:g} s ({_SILENCE})"
            raise Timeout(said) from error
        if attempt == retries or not _says_slow_down(response):
            break
        wait = _wait(response, attempt)
        log.info(
            "the REST catalog is busy (%d); trying again in %.1f s", response.status_code, wait
        )
        time.sleep(wait)
    return response


def _says_slow_down(response: Response) -> bool:
    """Glue says it with a 400 and a header."""
    throttled = response.headers.get("x-amzn-ErrorType", "").startswith("Throttling")
    return throttled or response.status_code in (429, 503)


def _wait(response: Response, attempt: int) -> float:
    """It doubles, is spread so that writers do not return together, and heeds Retry-After."""
    asked = response.headers.get("Retry-After", "")
    own = _FIRST_WAIT_SECONDS * 2.0**attempt * random.uniform(0.5, 1)
    return min(max(own, int(asked) if asked.isdecimal() else 0), _LONGEST_WAIT_SECONDS)
