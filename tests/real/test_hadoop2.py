"""A client and a master of Hadoop 2, with the directory that `client-config --plain` writes."""

import pytest

from localframeworks import Hadoop2
from tests.real.helpers import application_id_in, succeeded
from tests.real.site import USERS, client_conf
from tests.real.site_jobs import COUNTS, assert_succeeded_on, final_report, input_of

pytestmark = [pytest.mark.real, pytest.mark.full]


@pytest.mark.parametrize("home", USERS)
async def test_mapreduce(site, tmp_path, home):
    conf = client_conf(site.own_conf, tmp_path / "conf", *site.router.client_config_arguments, "--plain")
    directory = input_of(site, USERS[home], tmp_path)
    paths = (f"{directory}/input", f"{directory}/output")
    result = succeeded(Hadoop2.fetch().example_command("wordcount", *paths, conf_dir=conf, user=USERS[home]).run())
    assert site.hadoop.hdfs.read(f"{directory}/output/part-r-00000").split() == COUNTS
    final_report(site, application_id_in(result))
    await assert_succeeded_on(site, home, application_id_in(result))
