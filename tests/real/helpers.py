import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from localhadoop import Distribution
from localrouter.driver import Driver


def succeeded(result):
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-5000:]
    return result


def run_java(name, *arguments):
    source = Path(__file__).parents[1] / "java" / f"{name}.java"
    command = ["java", "-cp", Distribution.fetch().classpath, source, *arguments]
    return succeeded(subprocess.run(command, capture_output=True, text=True, timeout=300))


def application_id_in(result):
    return re.search(r"application_\d+_\d+", result.stdout + result.stderr)[0]


def at_once(*jobs):
    with ThreadPoolExecutor(len(jobs)) as pool:
        return [future.result() for future in [pool.submit(job) for job in jobs]]


def wait_for(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "waited in vain"
        time.sleep(0.1)
    return value


async def reports_by_member(hadoop):
    """What each RM itself says that it has."""
    found = {}
    for member in hadoop.sub_clusters:
        with Driver(member.active_rm().client_address) as direct:
            found[member.name] = await direct.applications()
    return found
