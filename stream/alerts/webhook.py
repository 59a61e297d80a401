"""The Faust agent that posts alerts from the flags topic to the user's webhook."""

import asyncio
import json
import logging
import time
from typing import Any

import requests

from runreel.schemas.messages import Alert
from runreel.settings import AlertSettings
from runreel.stream.typed_topics import TypedApp

log = logging.getLogger("runreel.webhook")
_STALE_SECONDS = 3600.0
_TIMEOUT_SECONDS = 10.0
_LONGEST_PAUSE = 30.0


def add_to(app: TypedApp, settings: AlertSettings) -> None:
    """Add the agent. An alert's offset is committed once it is delivered or given up."""

    @app.agent(app.flags, name="webhook")
    async def webhook(stream: Any) -> None:
        """Posts alerts to the webhook."""
        with requests.Session() as session:
            async for event in stream.events():
                if wanted(event.value, settings):
                    stale_at = event.message.timestamp + _STALE_SECONDS
                    await _deliver(session, settings.webhook or "", event.value, stale_at)


def wanted(alert: Alert, settings: AlertSettings) -> bool:
    """Whether the webhook takes this alert: one of `webhook_rules`, or with none any failure."""
    if settings.webhook_rules:
        return alert.flag.rule in settings.webhook_rules
    return alert.flag.severity == "failure"


def payload(alert: Alert) -> dict[str, Any]:
    """The body to post. `text` is for chat tools, which act on <…> and @name."""
    place = f"{alert.service}, run {alert.run_id}" if alert.run_id else alert.service
    place = place or "the pipeline"
    text = f"{alert.flag.rule} in {place}: {alert.flag.evidence}"
    escapes = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@\u200b", "\n": " "}
    return {
        "run_id": alert.run_id,
        "service": alert.service,
        "version": alert.version,
        **vars(alert.flag),
        "text": text.translate(str.maketrans(escapes)),
    }


async def _deliver(session: requests.Session, url: str, alert: Alert, stale_at: float) -> None:
    """Returns once the webhook has taken the alert or refused it for good, or it is stale."""
    pause = 0.5
    while time.time() < stale_at:
        fault, lasting = await asyncio.to_thread(_post, session, url, payload(alert))
        if fault:
            log.warning("the webhook %s; %s", fault, "giving up" if lasting else "trying again")
        if fault is None or lasting:
            return
        await asyncio.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE)
    log.warning("an alert of %s is over an hour old, and is not posted", alert.flag.rule)


def _post(session: requests.Session, url: str, body: dict[str, Any]) -> tuple[str | None, bool]:
    """What went wrong, and whether it would again. The address is a secret, and is not in it."""
    try:
        with session.post(
            url,
            json.dumps(body),
            headers={"content-type": "application/json"},
            timeout=_TIMEOUT_SECONDS,
            allow_redirects=False,
            stream=True,
        ) as response:
            status = response.status_code
    except (OSError, ValueError) as error:
        return f"could not be reached ({type(error).__name__})", False
    lasting = status < 500 and status not in (408, 429)
    return None if status < 300 else f"answered {status}", lasting
