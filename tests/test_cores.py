"""Large output is read on several cores, and by shortcuts. Neither may change what is read."""

import os
import random
import re
import signal
import time
from functools import partial

import pytest

from benchmarks.formats import writers
from benchmarks.generate import generate
from hpcvitals.errors import InputError
from hpcvitals.schedulers import cores
from hpcvitals.schedulers.htcondor import json_projection, long_ads, long_patterns, scrub
from tests.mutation import mutated
from tests.support import read_cluster

FORMS = ["htcondor-json", "htcondor-long", "gridengine-qhost", "gridengine-qstat"]


def take_for_large(monkeypatch):
    monkeypatch.setattr(cores, "_LEAST_SHARE", 1)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2})
    for module in (json_projection, long_ads, scrub):
        monkeypatch.setattr(module, "_PORTION", 5000)


def read(path):
    try:
        cluster = read_cluster(path)
    except InputError as error:
        return str(error)
    return cluster.now, cluster.nodes, cluster.jobs, cluster.history, cluster.sources, cluster.damaged_files


def read_both_ways(path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(long_patterns, "_LEAST_ADS", 10**9)
        plain = read(path)
    with pytest.MonkeyPatch.context() as patch:
        take_for_large(patch)
        patch.setattr(long_patterns, "_LEAST_ADS", 1)
        assert read(path) == plain
    return plain


@pytest.mark.parametrize("form", [*FORMS, "gridengine-live"])
def test_a_cluster_reads_the_same(tmp_path, form):
    writers()[form](generate(20, 150, ended=20, faults=0.2), tmp_path)
    assert len(read_both_ways(tmp_path)[2]) > 50


@pytest.mark.parametrize("form", FORMS)
def test_damage_reads_the_same(tmp_path, form):
    writers()[form](generate(6, 20, faults=0.2), tmp_path)
    file, dice = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size), random.Random(form)
    whole, outcomes = file.read_bytes(), set()
    for _ in range(15):
        file.write_bytes(mutated(whole, dice))
        outcomes.add(repr(read_both_ways(file)))
    assert len(outcomes) > 1


def test_the_latest_event_counts_whichever_core_read_it(tmp_path):
    job = "<JB_job_number>{0}</JB_job_number><JB_submission_time>179000000{0}</JB_submission_time>\n".format
    text = "<?xml version='1.0'?>\n<detailed_job_info >\n<djob_info>\n" + "".join(map(job, range(1, 10)))
    (tmp_path / "jobs").write_text(text + "</djob_info>\n</detailed_job_info>\n")
    assert read_both_ways(tmp_path)[0].timestamp() == 1790000009


def test_ads_nested_in_ads_do_not_mislead_the_division(tmp_path):
    nested = ", ".join(['{"Name": "x"}'] * 2000)
    ads = (f'{{"ClusterId": {n}, "ProcId": 0, "JobStatus": 1, "Transfers": [{nested}]}}' for n in range(4))
    (tmp_path / "jobs").write_text("[\n" + ",\n".join(ads) + "\n]\n")
    assert [job.id for job in read_both_ways(tmp_path)[2]] == ["0.0", "1.0", "2.0", "3.0"]


def test_an_attribute_that_the_sample_missed_is_read(tmp_path, monkeypatch):
    writers()["htcondor-long"](generate(20, 150), tmp_path)
    usual = (jobs := tmp_path / "jobs").read_text()
    monkeypatch.setattr(long_ads, "sample_of", lambda data: "\n" + usual)
    jobs.write_text(re.sub("(?m)^QDate = ", 'PROJECTNAME = "rare"\nQDate = ', usual, count=1))
    assert [job.account for job in read_both_ways(jobs)[2]].count("rare") == 1


def test_each_core_takes_a_share_and_the_order_is_kept(monkeypatch):
    take_for_large(monkeypatch)
    done = cores.shared_out(lambda items: [(item, os.getpid()) for item in items], range(3000), 3)
    assert [item for item, _ in done] == list(range(3000))
    assert len({process for _, process in done}) == 3


def test_small_output_starts_no_process():
    assert set(cores.shared_out(lambda items: [os.getpid() for _ in items], range(9), 1 << 20)) == {os.getpid()}


def dies_in_a_child(parent, items):
    if os.getpid() != parent:
        os.kill(os.getpid(), signal.SIGKILL)
    return list(items)


def test_the_share_of_a_killed_child_is_not_lost(monkeypatch):
    take_for_large(monkeypatch)
    assert cores.shared_out(partial(dies_in_a_child, os.getpid()), range(9), 3) == list(range(9))


def test_all_is_read_where_no_process_can_be_started(monkeypatch):
    def refuse():
        raise BlockingIOError

    take_for_large(monkeypatch)
    monkeypatch.setattr(os, "fork", refuse)
    assert cores.shared_out(list, range(9), 3) == list(range(9))


def test_an_error_in_a_childs_share_is_raised(monkeypatch):
    take_for_large(monkeypatch)
    with pytest.raises(ZeroDivisionError):
        cores.shared_out(lambda items: [1 / (item - 8) for item in items], range(9), 3)


def test_an_interruption_leaves_no_child(tmp_path):
    def linger():
        (tmp_path / "new").write_text(str(os.getpid()))
        (tmp_path / "new").rename(tmp_path / "pid")
        time.sleep(60)

    with pytest.raises(KeyboardInterrupt), cores.meanwhile(linger):
        while not (tmp_path / "pid").exists():
            time.sleep(0.01)
        raise KeyboardInterrupt
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)
