"""Runs SQL in Apache Spark, which is installed in an environment of its own."""

import json
import os
import sys
from pathlib import Path

from runreel import settings
from runreel.infra import broker, maven
from runreel.locks import locked
from tests.kit.commands import script, spawn

SPARK, ICEBERG = "4.1.1", "1.12.0"
_JARS = (
    f"org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:{ICEBERG}",
    f"org.apache.iceberg:iceberg-aws-bundle:{ICEBERG}",
    "org.postgresql:postgresql:42.7.15",
)
_PROGRAM = """
    import json, pathlib, sys
    from pyspark.sql import SparkSession

    options, statements = json.load(sys.stdin)
    spark = SparkSession.builder.config(map=options).getOrCreate()
    answers = [spark.sql(statement).collect() for statement in statements]
    pathlib.Path("spark.json").write_text(json.dumps(answers))
    spark.stop()
"""


def spark_sql(catalog, *statements):
    """Each statement's rows. `catalog` has Iceberg's properties, and S3 is the environment's."""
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
    done = spawn(
        *("uv", "run", "--no-project", "--isolated", "--python", sys.executable),
        *("--with", f"pyspark=={SPARK}", "python", script("in_spark.py", _PROGRAM)[1]),
        input=json.dumps([options, statements]),
        env=os.environ | own,
        timeout=400,
    )
    assert done.status == 0, done.err[:4000] + done.err[-4000:]
    return [list(map(tuple, rows)) for rows in json.loads(Path("spark.json").read_text())]
