"""Against a real sge_qmaster and sge_execd. Each test puts back what it breaks."""

import json
import time
import zipfile
from pathlib import Path

import pytest

from hpcvitals.reports.groups import group_findings, remedies
from hpcvitals.results import read_results
from tests.live.lab import Lab
from tests.support import HPCVITALS, Done
from tests.test_gridengine import HEAD, PLANTED

SCRIPTS = Path(__file__).parent / "gridengine"
DOWN = {("service_down", "sge_qmaster", "critical")}


class GridEngineLab(Lab):
    script = SCRIPTS / "lab.sh"
    head = HEAD
    variables = ""  # A load sensor gives each node figures of its own.
    settled = "qconf -secl | grep -q scheduler && [[ -z $(qstat -f -qs u -q '*@node0[1-4]*') ]]"


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    shape = {"LAB_NODES": "node01 node02", "LAB_DEAD_NODES": "", "LAB_UNHEARD": "00:05:00"}
    with GridEngineLab.started(tmp_path_factory.mktemp("healthy"), **shape) as lab:
        yield lab


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    shape = {"LAB_NODES": "node01 node02 node03 node04 node05", "LAB_DEAD_NODES": "node06 node07"}
    with GridEngineLab.started(tmp_path_factory.mktemp("faulty"), **shape) as lab:
        lab.shell(str(SCRIPTS / "plant.sh"))
        lab.wait_for(lab.settled)
        yield lab


def test_finds_each_planted_fault_and_replays_to_the_same(faulty, tmp_path):
    done, snapshot = faulty.hpcvitals("run"), faulty.folder / "hpcvitals-out/snapshot.zip"
    assert (done.code, done.verdicts) == (2, PLANTED)
    assert all(source["ok"] for source in done.results["sources"])
    assert "can't chdir to /no/such/dir" in done.out
    replayed = Done([*HPCVITALS, "run", f"--snapshot={snapshot}"], tmp_path, {"TZ": "America/Los_Angeles"})
    assert replayed.results["findings"] == done.results["findings"]

    assert "hunter2" in faulty.shell("qstat -xml -j align")
    with zipfile.ZipFile(snapshot) as files:
        assert not any(b"hunter2" in files.read(name) for name in files.namelist())


def test_default_options_hide_nothing_and_a_job_can_be_too_wide(faulty):
    defaults = "$SGE_ROOT/default/common/sge_qstat"
    plant = f"lab as bob qsub -b y -N too_wide -pe mpi 43 true; echo '-u alice -s r' >{defaults}"
    with faulty.broken(plant, f"rm {defaults}; lab as bob qdel too_wide"):
        assert faulty.hpcvitals("run").verdicts == PLANTED | {("job_never_starts", "too_wide", "notice")}


def test_history(faulty):
    history = json.loads(faulty.hpcvitals("show", "history", "--format=json").out)
    assert {job["name"]: job["outcome"] for job in history} == {"exit3": "failed", "overtime": "timeout"}
    overtime = next(job for job in history if job["name"] == "overtime")
    assert (overtime["group"], overtime["time_limit"], overtime["exit_code"]) == ("bob", 1, 137)


def test_the_default_tables_give_no_other_findings(faulty):
    faulty.shell("mkdir tables; qhost -j -q >tables/hosts; qstat -f -u '*' >tables/jobs")
    untold = {("job_never_starts", "too_big", "notice")}  # They show no requests.
    assert faulty.hpcvitals("run", "--snapshot=tables").verdicts == PLANTED - untold


def test_a_healthy_cell_is_found_with_no_inventory_and_is_quiet(healthy):
    done = Done([*healthy.inside, *HPCVITALS, "run"], healthy.folder)
    assert (done.code, done.results["findings"]) == (0, [])
    assert {check["id"]: check["passed"] for check in done.results["checks"]}["node_down"] == 2


def test_the_commands_that_reports_suggest_do_what_they_say(healthy):
    plant = """for by in u o s; do qhold -h $by $(lab as bob qsub -terse -a 209901010000 -b y -N by_$by true); done
        qmod -d short.q '*@node02'"""
    with healthy.broken(plant, "qdel -u bob"):
        assert healthy.hpcvitals("run").verdicts == {
            ("job_held", "by_o", "warning"),
            ("job_held", "by_s", "warning"),
            ("queue_closed", "short.q", "warning"),
            ("node_drained", "node02.cell.test", "warning"),
        }
        results = read_results(healthy.folder / "hpcvitals-out/results.json")
        for group in group_findings(results):
            for _, command in remedies(group, results):
                healthy.shell(command)
        assert healthy.hpcvitals("run").verdicts == set()


def test_a_host_over_its_slot_limit_and_a_stopped_scheduler(healthy):
    plant = """lab as bob qsub -b y -pe smp 3 -q all.q@node01 sleep 3000
        until qstat -u bob | grep -q ' r '; do ((SECONDS < 90)); sleep 0.3; done
        qconf -mattr exechost complex_values slots=2 node01; qconf -kt scheduler
        while qconf -secl | grep -q scheduler; do ((SECONDS < 90)); sleep 0.3; done"""
    mend = "qconf -at scheduler; qdel -u bob; qconf -dattr exechost complex_values slots node01"
    with healthy.broken(plant, mend):
        assert healthy.hpcvitals("run").verdicts == {
            ("node_overcommitted", "node01.cell.test", "critical"),
            ("scheduling_paused", "sge_qmaster", "critical"),
        }


def assert_down(lab, seconds):
    began = time.monotonic()
    done = lab.hpcvitals("run", head=f"{HEAD} hpcvitals_timeout={seconds}")
    assert time.monotonic() - began < seconds + 20  # Left alone, the commands wait two minutes.
    assert (done.code, {verdict for verdict in done.verdicts if verdict[2] != "unknown"}) == (2, DOWN)
    assert {("node_down", "nodes", "unknown"), ("job_held", "jobs", "unknown")} < done.verdicts


def test_a_frozen_qmaster(healthy):
    with healthy.broken("lab signal STOP head", "lab signal CONT head"):
        assert_down(healthy, 3)


def test_a_dead_qmaster(tmp_path):
    with GridEngineLab.started(tmp_path, LAB_NODES="node01", LAB_DEAD_NODES="") as lab:
        lab.shell("lab signal KILL head")
        assert_down(lab, 30)
