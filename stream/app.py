"""The stream job as a Faust app, for `faust -A runreel.stream.app` and for your own agents.

Importing it reads the settings and imports the modules that `stream_agents` names. It does not
reach Kafka until a worker starts. docs/alerts.md has an example.
"""

from runreel import references, settings
from runreel.stream.job import StreamJob

__all__ = ["app", "flags", "runs"]

_settings = settings.load()

app = StreamJob(_settings)
"""A `faust.App`, with the consumer group `<topic_prefix>.agents`."""
runs = app.runs
"""The runs topic. Its values are `runreel.Trajectory`."""
flags = app.flags
"""The flags topic. Its values are `Alert`: `run_id`, `service`, `version` and `flag`."""

# Last, because these modules import the names above.
for _module in _settings.stream_agents:
    references.load_module(_module)
