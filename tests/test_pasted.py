"""Output that came through a terminal, a ticket or Windows reads as the clean file does."""

import pytest

from hpcvitals.errors import InputError
from tests.mutation import content
from tests.support import SLURM, read_cluster

DATA = SLURM.parent
SAMPLES = {
    "scontrol show node": "slurm/22.05/node.txt.gz",
    "scontrol show job": "slurm/22.05/job.txt.gz",
    "squeue --json": "slurm/22.05/job.json.gz",
    "pbsnodes -av": "pbs/faulty/pbsnodes_av.txt.gz",
    "qstat -f -F json": "pbs/faulty/qstat_f_t.json.gz",
    "pbsnodes -x": "torque/pbsnodes.xml",
    "qhost -xml -j": "gridengine/faulty/qhost_j.xml.gz",
    "condor_q -long": "htcondor/condor_q.long.gz",
    "condor_status -json": "htcondor/condor_status_slots.json.gz",
}
WAYS = {
    "CRLF and a BOM": lambda text, _: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text, _: text.replace("\n", "\r\n").encode("utf-16"),
    "prompts": lambda text, command: f"[root@head ~]# {command}\n{text}[root@head ~]# ",
    "a bare prompt": lambda text, command: f"$ sudo {command}\n{text}",
    "a banner": lambda text, command: f"Last login: Mon\n* Welcome *\nann@head:~$ cd\nann@head:~$ {command}\n{text}",
    "a ticket": lambda text, _: f"Hi, this is what I get:\n```\n{text.rstrip()}\n```\nThanks\n",
    "a mail": lambda text, _: "".join(f"> {line}".rstrip() + "\n" for line in text.splitlines()),
    "a typescript": lambda text, command: (
        f"\x1b[?2004h\x1b]0;head\x07\x1b[01;32mann@head\x1b[00m:~$ {command}\r\n\x1b[?2004l\r{text}"
    ),
}


def facts(cluster):
    return cluster.nodes, cluster.jobs, cluster.history, cluster.damaged_files


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("command", SAMPLES)
def test_same_as_the_clean_file(write, command, way):
    text, at = content(DATA / SAMPLES[command]).decode(), {"at": "2026-12-25T12:00Z"}
    clean = read_cluster(write("clean", text), **at)
    assert clean.nodes or clean.jobs
    assert facts(read_cluster(write("pasted", WAYS[way](text, command)), **at)) == facts(clean)


def test_several_commands_in_one_paste(write):
    nodes, jobs = (content(DATA / SAMPLES[command]).decode() for command in ("scontrol show node", "scontrol show job"))
    read = read_cluster(write("paste", f"head# scontrol show node\n{nodes}head# scontrol show job\n{jobs}head# "))
    assert read.nodes and read.jobs and not read.damaged_files
    with pytest.raises(InputError, match=r"paste from line \d+ is not"):
        read_cluster(write("paste", f"head# scontrol show node\n{nodes}head# squeue -h\n1 2 3\n"))
