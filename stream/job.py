"""The stream job: three Faust apps in one worker, each with a consumer group of its own.

    <prefix>.stream    reads events, and writes runs, flags, dead letters and outcomes
    <prefix>.webhook   posts alerts, if a webhook is set
    <prefix>.agents    keeps the failure rates, and runs the user's agents

The agents of one Faust app share a fetch loop, its offsets and its rebalances. Apart, neither a
stuck agent, nor a webhook that is down, nor a table that is being restored holds up the events.
They still share the event loop and the process: when one app crashes, all stop.
"""

import gc
import logging
from contextlib import ExitStack
from typing import Any

import faust

from runreel import monitoring
from runreel.kafka import clients
from runreel.kafka.registry import Registry
from runreel.settings import Settings
from runreel.stream import faust_shell, supervision
from runreel.stream.alerts import rate_agent, webhook
from runreel.stream.events_reader import EventsReader
from runreel.stream.rules import own
from runreel.stream.typed_topics import TypedApp

log = logging.getLogger("runreel.stream")


class StreamJob(TypedApp):
    """The app that users add agents to. It starts and stops the other two."""

    def __init__(self, settings: Settings) -> None:
        registry, theirs = Registry(settings.schema_registry), bool(settings.stream_agents)
        super().__init__(
            "agents",
            settings,
            registry,
            agent_supervisor=supervision.RestartingSupervisor,
            # For the user's own tables, `group_by` and leader timers.
            topic_allow_declare=theirs,
            topic_disable_leader=not theirs,
        )
        self._settings = settings
        self._health = monitoring.Health("Kafka", blocked_by=own.overdue)
        self._prepared: ExitStack | None = None
        self._own_topics = rate_agent.add_to(self, settings, registry)
        self._reader = EventsReader(settings, registry, self._health)
        self._others: list[faust.App] = [self._reader]
        if settings.webhook:
            poster = TypedApp("webhook", settings, registry)
            webhook.add_to(poster, settings)
            self._others.append(poster)
            self.agents.update(poster.agents)  # so that `faust agents` lists it
        self.task(supervision.report_stuck_agents)
        self.on_rebalance_complete.connect(self._say_ready)

    def run(self) -> None:
        """Work until SIGTERM or SIGINT. Raises RunreelError if the job cannot start or go on."""
        self._prepare()  # here, where a bad set-up is one line and not Faust's traceback
        faust_shell.work(self)

    async def on_first_start(self) -> None:
        """Under `faust worker`, nothing has prepared the job yet."""
        self._prepare()
        await super().on_first_start()

    async def on_start(self) -> None:
        """Start the other apps side by side, since each waits to join its group."""
        await super().on_start()
        for other in self._others:
            self.add_dependency(other)
            self.add_future(other.maybe_start())

    async def on_shutdown(self) -> None:
        """Stop serving metrics, once all three apps have stopped."""
        if self._prepared:
            self._prepared.close()

    def _prepare(self) -> None:
        if self._prepared:
            return
        settings = self._settings
        own.load_all(settings)
        clients.ensure_topics(settings)
        partitions, replicas = clients.layout(settings, "runs")
        clients.ensure_internal_topics(settings, self._own_topics, replicas)
        self.conf.topic_partitions, self.conf.topic_replication_factor = partitions, replicas
        settings.home.mkdir(parents=True, exist_ok=True, mode=0o700)  # Faust wants a data folder
        gc.freeze()  # so that collections do not walk all that was imported
        self._prepared = ExitStack()
        self._prepared.enter_context(monitoring.serving(settings.metrics_address, self._health))
        self._prepared.enter_context(self._reader.watching())
        self._prepared.enter_context(supervision.reporting_a_blocked_loop(self.loop))

    async def _say_ready(self, *_: Any, **__: Any) -> None:
        log.info("agents are reading: %s", ", ".join(self.agents))
