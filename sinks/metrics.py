"""The sink's Prometheus metrics. docs/operations.md describes them."""

from prometheus_client import Counter, Gauge, Histogram

LAG = Gauge("runreel_sink_lag_messages", "Messages of the runs topic not stored", ["partition"])
STORED = Counter("runreel_stored_runs", "Runs stored, new or changed")
COMMIT_SECONDS = Histogram(
    "runreel_commit_seconds",
    "The time to commit one batch to all tables",
    buckets=(0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60),
)
REWINDS = Counter("runreel_sink_rewinds", "Returns to the stored offsets after a fault")
MAINTENANCE = Counter("runreel_maintenance_passes", "Passes of maintenance", ["outcome"])


def maintained(ok: bool) -> None:
    """Count one pass of maintenance under its outcome."""
    MAINTENANCE.labels("ok" if ok else "failed").inc()
