"""One test's share of the real servers: its topics, its bucket, its stream jobs and sinks."""

import os
import subprocess
import sys
from pathlib import Path

from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from runreel import settings
from runreel.kafka import clients
from runreel.producers.delivery.packing import Packer
from tests.kit.commands import eventually


class Pipeline:
    def __init__(self, servers, monkeypatch):
        name = f"test-{os.urandom(4).hex()}"
        self.s3 = servers.catalog
        for variable, value in {
            "RUNREEL_KAFKA": servers.kafka,
            "RUNREEL_TOPIC_PREFIX": name,
            "RUNREEL_WAREHOUSE": f"s3://{name}/warehouse",
            "RUNREEL_COMMIT_SECONDS": "0.3",
            "AWS_ENDPOINT_URL": self.s3["s3.endpoint"],
            "AWS_ACCESS_KEY_ID": self.s3["s3.access-key-id"],
            "AWS_SECRET_ACCESS_KEY": self.s3["s3.secret-access-key"],
        }.items():
            monkeypatch.setenv(variable, value)
        self.settings = settings.load()
        self.jobs = []
        clients.ensure_topics(self.settings)
        self.producer = clients.new_producer(self.settings)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for job in self.jobs:
            job.kill()
            job.wait()
            print(f"--- {job.log}\n{job.log.read_text()[-3000:]}")

    def start(self, *commands, program=("runreel",), **variables):
        """Returns the processes, once each has been given its partitions."""
        started = []
        for command in commands:
            log = Path(f"{command}-{len(self.jobs)}.log").absolute()
            with log.open("w") as file:
                job = subprocess.Popen(
                    [sys.executable, "-m", *program, command],
                    stdout=file,
                    stderr=file,
                    env=os.environ | variables,
                )
            job.log = log
            self.jobs.append(job)
            started.append(job)
        for job in started:
            eventually(lambda j=job: "assigned" in j.log.read_text() or bool(j.poll()), True)
            assert job.poll() is None
        return started

    def send(self, *batches):
        packed = [Packer(batch.run_id, self.settings).pack(batch.events) for batch in batches]
        self.send_raw("events", [message for messages in packed for message in messages])

    def send_raw(self, topic, messages):
        clients.send(self.producer, self.settings.topic(topic), messages)

    def read(self, topic):
        """Every message that the topic holds now."""
        consumer = self.consumer("reader")
        partitions = self._partitions(topic)
        count = sum(consumer.get_watermark_offsets(each, 10)[1] for each in partitions)
        consumer.assign([TopicPartition(each.topic, each.partition, 0) for each in partitions])
        messages = consumer.consume(count, 30) if count else []
        consumer.close()
        return messages

    def committed(self, group="stream", topic="events"):
        """The group's offsets, by partition."""
        consumer = self.consumer(group)
        offsets = consumer.committed(self._partitions(topic), 10)
        consumer.close()
        return {each.partition: each.offset for each in offsets if each.offset >= 0}

    def admin(self, call, request):
        """Make one call of the admin client, about one thing, and return its answer."""
        client = AdminClient(clients.client_properties(self.settings))
        [answer] = getattr(client, call)([request]).values()
        return answer.result(60)

    def configure(self, topic, config):
        """Change a topic's settings, and wait until the broker shows them."""
        name, operation = self.settings.topic(topic), AlterConfigOpType.SET
        entries = [ConfigEntry(k, v, incremental_operation=operation) for k, v in config.items()]
        changed = ConfigResource("topic", name, incremental_configs=entries)
        self.admin("incremental_alter_configs", changed)

        def shown():
            found = self.admin("describe_configs", ConfigResource("topic", name))
            return {key: found[key].value for key in config}

        eventually(shown, config)

    def _partitions(self, topic):
        count, _ = clients.layout(self.settings, topic)
        return [TopicPartition(self.settings.topic(topic), n) for n in range(count)]

    def consumer(self, group):
        properties = {"group.id": self.settings.topic(group), "enable.auto.commit": False}
        return Consumer(clients.client_properties(self.settings, properties))
