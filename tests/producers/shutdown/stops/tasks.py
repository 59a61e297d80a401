"""The agent as a Celery task. Each task queues another, so the load never ends."""

import os

from celery import Celery, signals
from service import handle, noted

app = Celery(broker=os.environ["BROKER"])
app.conf.task_default_queue = os.environ["STOP"]


@app.task(ignore_result=True)
def job():
    job.delay()
    noted(handle())


@signals.worker_ready.connect
def begin(**_):
    for _ in range(4):
        job.delay()
