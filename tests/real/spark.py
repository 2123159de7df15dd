"""Running real Spark jobs."""

import subprocess
import sys
from pathlib import Path

from localhadoop.java import java_environment
from tests.real.helpers import application_id_in, succeeded

LOOPBACK = ("SPARK_LOCAL_IP", "SPARK_LOCAL_HOSTNAME")
SUM_OF_SQUARES = """
import sys
from pyspark import SparkContext

with SparkContext(appName="squares") as spark:
    total = spark.parallelize(range(1, 101), 2).map(lambda n: n * n).sum()
with open(sys.argv[1], "w") as output:
    output.write(str(total))
"""


def spark_environment(directory, more_defaults=None):
    """That of a machine on which Spark is set up for these clusters."""
    import pyspark

    home = Path(pyspark.__file__).parent
    defaults = {
        # The nodes are this machine, so Spark's jars need not be copied to them.
        "spark.yarn.jars": f"local:{home}/jars/*",
        "spark.yarn.stagingDir": directory.as_uri(),
        "spark.pyspark.python": sys.executable,
        "spark.executor.instances": 1,
        "spark.executor.memory": "512m",
        "spark.driver.memory": "512m",
        "spark.ui.enabled": "false",
        "spark.yarn.maxAppAttempts": 1,
        **{f"spark.{scope}Env.{name}": "127.0.0.1" for scope in ("yarn.appMaster", "executor") for name in LOOPBACK},
        **(more_defaults or {}),
    }
    (directory / "spark").mkdir()
    (directory / "spark/spark-defaults.conf").write_text("".join(f"{key} {value}\n" for key, value in defaults.items()))
    environment = java_environment() | dict.fromkeys(LOOPBACK, "127.0.0.1")
    return environment | {
        "PATH": f"{home}/bin:{Path(sys.executable).parent}:{environment['PATH']}",
        "SPARK_HOME": str(home),
        "SPARK_CONF_DIR": str(directory / "spark"),
        "HADOOP_USER_NAME": "alice",
    }


def shell(script, directory, environment):
    options = {"cwd": directory, "env": environment, "capture_output": True, "text": True, "timeout": 400}
    return succeeded(subprocess.run(["sh", "-ec", script], **options))


def spark_submit(directory, yarn_site, mode):
    (directory / "conf").mkdir()
    (directory / "conf/yarn-site.xml").write_text(yarn_site)
    (directory / "job.py").write_text(SUM_OF_SQUARES)
    environment = spark_environment(directory) | {"HADOOP_CONF_DIR": str(directory / "conf")}
    command = f'spark-submit --master=yarn --deploy-mode={mode} --verbose job.py "$PWD/total"'
    result = shell(command, directory, environment)
    assert (directory / "total").read_text() == "338350"
    return application_id_in(result)
