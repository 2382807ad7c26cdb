"""The collection's playbooks against a real Slurm, and Ansible's and systemd's own linters."""

import json
import shutil
import subprocess

import pytest

from tests.ansible_support import Ansible, install_collection, variables
from tests.live.lab import NO_LOAD_VARIABLES
from tests.live.test_slurm import SlurmLab
from tests.support import LOCAL_HEAD, ROOT

HOSTS = f"{LOCAL_HEAD} hpcvitals_nodes=compute\n[compute]\nn[1:6]\ngpu1\n{NO_LOAD_VARIABLES}"
# Slurm only notices a reboot that took over a second.
REBOOT = "lab stop {0}; sleep 2; lab on {0} slurmd -b -N {0}"
SILENT = "scontrol show node {} | grep -q NOT_RESPONDING"


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    return install_collection(tmp_path_factory.mktemp("collection"))


@pytest.fixture
def lab(tmp_path):
    with SlurmLab.started(tmp_path, LAB_NODES="n[1-6]") as lab:
        (tmp_path / "hosts").write_text(HOSTS)
        yield lab


@pytest.fixture
def play(lab, collection):
    def play(name, **values):
        command = ["ansible-playbook", "-i", "hosts", f"hpcvitals.health.{name}"]
        given = variables(validate_baseline="before.zip", validate_maintenance="^patching", **values)
        return Ansible([*lab.inside, *command, *given], lab.folder, collection)

    return play


def in_service(lab):
    return set(lab.shell("sinfo -hN -o '%N %T' | awk '$2 ~ /^idle/ {print $1}'").split())


def test_a_maintenance_from_which_one_node_does_not_come_back(lab, play):
    lab.shell("scontrol update NodeName=n1 State=DRAIN Reason='bad DIMM'")
    assert play("before_maintenance").code == 0

    lab.shell("scontrol update NodeName=n[1-4] State=DRAIN Reason=patching")
    lab.shell(f"lab stop n4; for n in n1 n2 n3; do ({REBOOT.format('$n')}) & done; wait")
    assert "was left as it is" in play("before_maintenance").failed["head"]
    lab.wait_for(SILENT.format("n4"))

    done = play("after_maintenance", validate_wait="5s", validate_out="after")
    assert (done.code, list(done.failed), done.changed) == (2, ["n4"], [])
    assert "has not come back" in done.failed["n4"]
    [resumable] = done.results("Run hpcvitals")[0]["fit_to_resume"]
    assert (resumable["nodes"], sorted(resumable["held_back"])) == (["n2", "n3"], ["n1", "n4"])
    assert "bad DIMM" in resumable["held_back"]["n1"]
    assert "Fit to resume in head: n2, n3" in done.out and resumable["command"] in done.out
    assert "bad DIMM" in (lab.folder / "after/report.html").read_text()

    assert in_service(lab) == {"n5", "n6", "gpu1"}
    lab.shell(resumable["command"])
    assert in_service(lab) == {"n2", "n3", "n5", "n6", "gpu1"}

    # The wait outlasts a late boot.
    lab.shell("(sleep 12; lab on n4 slurmd -b -N n4) >/dev/null 2>&1 &")
    done = play("after_maintenance", validate_wait="3m")
    assert done.code == 0 and "Fit to resume in head: n4" in done.out


def test_a_rolling_update_stops_at_the_first_bad_batch(lab, play):
    def on_the_head(line):
        return {"ansible.builtin.shell": line, "delegate_to": "head"}

    node = "{{ inventory_hostname }}"
    update = [
        on_the_head(f"scontrol update NodeName={node} State=DRAIN Reason=patching; echo {node} >>/srv/updated"),
        on_the_head(REBOOT.format(node)) | {"when": "inventory_hostname != 'n3'"},
        on_the_head("lab stop n3") | {"when": "inventory_hostname == 'n3'"},
    ]
    (lab.folder / "update.yml").write_text(json.dumps(update))
    (lab.folder / "resume.yml").write_text(json.dumps([on_the_head(f"scontrol update NodeName={node} State=RESUME")]))
    lab.shell("scontrol update NodeName=n1 State=DRAIN Reason='bad DIMM'")
    assert play("before_maintenance").code == 0

    # Nothing waits for Slurm to miss n3: a node that has not rebooted fails as well.
    tasks = {"update_tasks": "update.yml", "resume_tasks": "resume.yml"}
    done = play("rolling_update", **tasks, update_serial=2, validate_wait="5s", hpcvitals_expect_reboot=True)
    assert (done.code, list(done.failed)) == (2, ["n3"])
    assert sorted(lab.shell("cat /srv/updated").split()) == ["gpu1", "n1", "n2", "n3"]
    assert in_service(lab) == {"gpu1", "n2", "n4", "n5", "n6"}


def test_systemd_accepts_the_units(collection, stand_ins, write, tmp_path):
    write("hosts", f"{HOSTS}hpcvitals_mail_to=admins@example.org\n")
    write("bin/systemctl", "#!/bin/sh\necho LoadState=loaded; echo ActiveState=active\n").chmod(0o755)
    folders = {
        "timer_config_dir": tmp_path / "etc",
        "timer_data_dir": tmp_path / "100% mine",
        "timer_unit_dir": tmp_path,
    }
    command = [
        "ansible-playbook",
        "-i",
        "hosts",
        "hpcvitals.health.install_timer",
        *variables(**folders, timer_host="head"),
    ]
    assert Ansible(command, tmp_path, collection | {"PATH": f"{tmp_path / 'bin'}:{collection['PATH']}"}).code == 0
    verify = ["systemd-analyze", "verify", tmp_path / "hpcvitals.service", tmp_path / "hpcvitals.timer"]
    done = subprocess.run(verify, capture_output=True, text=True, timeout=120)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "hpcvitals" in line]) == (0, [])


def test_ansible_lint_passes_the_production_profile(collection, tmp_path):
    source = shutil.copytree(ROOT / "ansible", tmp_path / "source")
    done = Ansible(["ansible-lint", "--offline", "--nocolor"], source, collection)
    assert done.code == 0 and "Profile 'production' was required, and it passed" in done.text
