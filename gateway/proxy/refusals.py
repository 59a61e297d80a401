"""The proxy's own errors, in a shape that OpenAI's and Anthropic's SDKs both show."""

from aiohttp import web

from runreel.schemas.events import Error


class Refusal(Exception):
    """The proxy turns a request away, and asking again would not help."""

    def __init__(self, status: int, message: str, kind: str = "refused") -> None:
        super().__init__(message)
        self.status, self.kind = status, kind

    def response(self) -> web.Response:
        """The error as JSON, with the header that tells SDKs not to retry."""
        response = _error(self.status, self.kind, str(self))
        response.headers["x-should-retry"] = "false"
        return response


def bad_gateway(error: Error) -> web.Response:
    """For a call that the upstream never answered. SDKs retry it, as they would a lost socket."""
    return _error(502, "upstream_failed", f"the upstream failed: {error}")


def _error(status: int, kind: str, message: str) -> web.Response:
    error = {"type": f"runreel_{kind}", "message": f"runreel: {message}"}
    return web.json_response({"type": "error", "error": error}, status=status)
