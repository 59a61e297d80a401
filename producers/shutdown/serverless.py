"""Tells whether this process may be frozen as soon as its handler returns."""

import os

from runreel.settings import DeliverySettings

_VARIABLES = (
    "AWS_LAMBDA_FUNCTION_NAME",  # AWS Lambda, and the platforms that run on it
    "FUNCTION_TARGET",  # Google's Cloud Run functions
    "FUNCTIONS_WORKER_RUNTIME",  # Azure Functions
)


def may_freeze(settings: DeliverySettings) -> bool:
    """Whether to flush after each run: as `flush_each_run` says, or else on a serverless host."""
    if settings.flush_each_run is None:
        return any(map(os.environ.get, _VARIABLES))
    return settings.flush_each_run
