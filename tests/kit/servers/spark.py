"""Runs SQL in Apache Spark, which is installed in an environment of its own."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from runreel import settings
from runreel.infra import broker, maven
from runreel.locks import locked
from tests.kit.commands import script

SPARK, ICEBERG = "4.1.1", "1.12.0"
_JARS = (
    f"org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:{ICEBERG}",
    f"org.apache.iceberg:iceberg-aws-bundle:{ICEBERG}",
    "org.postgresql:postgresql:42.7.15",
)
_PROGRAM = """
    import json, sys
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.config(map=json.loads(input())).getOrCreate()
    for line in sys.stdin:
        try:
            answer = {"rows": spark.sql(json.loads(line)).collect()}
        except Exception as error:
            answer = {"error": str(error)[:4000]}
        print("answer", json.dumps(answer), flush=True)
    spark.stop()
"""


class SparkError(Exception):
    pass


def spark_sql(catalog, *statements):
    """Each statement's rows, from a Spark of their own."""
    with spark(catalog) as ask:
        return list(map(ask, statements))


@contextmanager
def spark(catalog):
    """Yields a function from a statement to its rows, which raises SparkError.

    `catalog` has Iceberg's properties, and S3 is the environment's.
    """
    cache = settings.load().cache
    jars = cache / f"iceberg-spark-{ICEBERG}"
    with locked(cache / "fetch.lock"):
        if not jars.exists():
            maven.fetch(_JARS, jars, print)
    catalog = catalog | {
        "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
        "s3.endpoint": os.environ["AWS_ENDPOINT_URL"],
        "s3.path-style-access": "true",
        "default-namespace": "runreel",
        "cache-enabled": "false",  # or it reads the tables as they were when it last wrote
    }
    options = {
        "spark.master": "local[1]",
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraClassPath": f"{jars}/*",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.defaultCatalog": "runreel",
        "spark.sql.catalog.runreel": "org.apache.iceberg.spark.SparkCatalog",
        **{f"spark.sql.catalog.runreel.{name}": value for name, value in catalog.items()},
    }
    java_home = Path(broker.java()).resolve().parents[1]
    own = {"SPARK_LOCAL_IP": "127.0.0.1", "AWS_REGION": "us-east-1", "JAVA_HOME": str(java_home)}
    command = ["uv", "run", "--no-project", "--isolated", "--python", sys.executable]
    command += ["--with", f"pyspark=={SPARK}", "python", script("in_spark.py", _PROGRAM)[1]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    def ask(statement):
        print(json.dumps(statement), file=process.stdin, flush=True)
        line = next((line for line in process.stdout if line.startswith("answer ")), None)
        assert line, Path("spark.log").read_text()[-4000:]
        answer = json.loads(line.removeprefix("answer "))
        if "error" in answer:
            raise SparkError(answer["error"])
        return list(map(tuple, answer["rows"]))

    with (
        Path("spark.log").open("w") as log,
        subprocess.Popen(command, stderr=log, env=os.environ | own, **pipes) as process,
    ):
        print(json.dumps(options), file=process.stdin, flush=True)
        yield ask
