"""The inside of nodes, and login nodes."""

from datetime import timedelta

from msgspec.structs import replace

from hpcvitals.model import Probe
from hpcvitals.model.placement import Placement, Process
from hpcvitals.model.probe import Disk, Gpu, GpuReport, Link, Mount
from tests.checks.building import GIB, HOUR, expecting, n

CRITICAL = {"mount_broken", "gpu_faulty"}
NOTICES = set()

REFUSED = "ssh: connect to host n1 port 22: Connection refused"
UP = Link(name="mlx5_0:1", gbps=200)
SLOW = Link(name="mlx5_0:1", gbps=50)
DOWN = Link(name="mlx5_0:1", state="down", physical_state="polling", gbps=10)
SPARE = Link(name="mlx5_1:1", state="down", physical_state="disabled", gbps=10)
SECOND = Link(name="mlx5_1:1", gbps=200)


def p(name="n1", **fields):
    return Probe(name=name, patience=15, **fields)


def mount(state, **fields):
    return p(mounts=(Mount(path="/home"), Mount(path="/scratch", state=state, **fields)))


def disk(name="n1", **fields):
    return p(name, disks=(Disk(**{"path": "/tmp", "size": 100 * GIB, "inodes": 1000} | fields),))


def gpus(number=1, problem=None, **fields):
    found = tuple(Gpu(bus=f"0{i}:00.0", **fields) for i in range(number))
    return p(gpus=GpuReport(gpus=found, devices=number, problem=problem))


def fabric(*ports):
    return [p(f"n{i}", links=links) for i, links in enumerate(ports, 1)]


def login(**fields):
    usual = {"cpus": 8, "load": (1, 1, 1), "memory": 64 * GIB, "memory_available": 32 * GIB}
    return p("login1", **{"login": True} | usual | fields)


def running(login_node=True, **fields):
    usual = {"pid": 7, "name": "matlab", "uid": 1001, "owner": "ann", "age": HOUR, "cpu_time": 4 * HOUR}
    return login(login=login_node, placement=Placement(processes=(Process(**usual | {"busy_cores": 4} | fields),)))


SHARED = {"path": "/scratch", "type": "lustre", "source": "mgs@o2ib:/s", "shared": True, "used": 95 * GIB}

FIRES = [
    ("node_unreachable", [n(), p(problem=REFUSED)], "cannot be probed: ssh: connect to host n1 port 22"),
    ("node_unreachable", [n(state="drained"), p(problem="no answer in 30 s")], "no answer in 30 s"),
    ("node_unreachable", [login(problem=REFUSED)], "Connection refused"),
    ("mount_broken", [n(), mount("absent")], "/scratch is not mounted"),
    ("mount_broken", [n(), mount("read-only")], "/scratch is read-only"),
    ("mount_broken", [n(), mount("hung")], "/scratch hangs (no answer in 15 s)"),
    ("mount_broken", [mount("failing", detail="Stale file handle")], "/scratch fails: Stale file handle"),
    ("mount_broken", [n(state="down", returning=True), mount("absent")], "/scratch is not mounted"),
    ("disk_full", [disk(used=95 * GIB)], "/tmp is 95% full, with 5 GiB left"),
    ("disk_full", [disk(inodes_used=990)], "/tmp is using 99% of its inodes, with 10 left"),
    ("disk_full", [disk(f"n{i}", **SHARED) for i in range(3)], "/scratch, shared by 3 nodes, is 95% full"),
    ("disk_full", [n(state="down"), disk(**SHARED), disk("n2", **SHARED)], "/scratch is 95% full"),
    ("clock_skewed", [p(clock_offset=(2.5, 2.6))], "a clock 2.5 s ahead of the head's, over 2 s"),
    ("clock_skewed", [p(clock_offset=(-3605, -3600))], "a clock 1 h behind the head's"),
    ("unit_failed", [p(units={"munge": "failed", "sshd": "active"})], "munge is not active: failed"),
    ("gpu_faulty", [n(gpus=4), gpus(3)], "has 3 GPUs, and should have 4"),
    ("gpu_faulty", [n(), expecting(gpus=2), gpus(1)], "has 1 GPU, and should have 2"),
    ("gpu_faulty", [n("n1[0]", host="n1", gpus=1), n("n1[1]", host="n1", gpus=1), gpus(1)], "should have 2"),
    ("gpu_faulty", [n(gpus=1), gpus(uncorrected_errors=2)], "GPU 00:00.0 has 2 uncorrected ECC errors"),
    ("gpu_faulty", [n(gpus=1), gpus(uncorrected_errors=0, remap_pending=True)], "a pending row remapping"),
    ("gpu_faulty", [n(gpus=1), gpus(remap_failed=True)], "a failed row remapping"),
    ("gpu_faulty", [n(gpus=1), gpus(0, "nvidia-smi hangs")], "nvidia-smi hangs"),
    ("link_degraded", fabric((UP,), (UP,), (SLOW,)), "mlx5_0:1 runs at 50 Gb/s, and its peers run at 200"),
    ("link_degraded", fabric((UP,), (SLOW,)), "runs at 50 Gb/s"),
    ("link_degraded", fabric((UP, SPARE), (DOWN, SPARE)), "mlx5_0:1 is down (polling)"),
    ("link_degraded", fabric((UP, SECOND), (UP, SECOND), (UP, SPARE)), "mlx5_1:1 is down (disabled)"),
    ("link_degraded", fabric((DOWN,)), "is down"),
    ("link_degraded", fabric((Link(name="mlx5_0:1", state="init"),)), "subnet manager"),
    ("login_overloaded", [login(load=(9, 12, 3))], "a load of 12.0 on 8 CPUs, over 1 per CPU"),
    ("login_overloaded", [login(memory_available=2 * GIB)], "62 GiB of 64 GiB in use, over 90%"),
    ("login_hog", [running()], "matlab (pid 7) of ann uses 4.0 cores and has used 4 h of CPU time in 1 h"),
]

QUIET = {
    "node_unreachable": {
        "it answers": [n(), p()],
        "down": [n(state="down", unexpected_reboot=True), p(problem=REFUSED)],
        "maintenance": [n(state="maintenance", in_maintenance=True), p(problem=REFUSED)],
    },
    "mount_broken": {"mounted": [mount("ok")], "down": [n(state="down"), mount("absent")]},
    "disk_full": {
        "exactly at the limit": [disk(used=90 * GIB, inodes_used=900)],
        "no inodes": [disk(inodes=None, inodes_used=5)],
    },
    "clock_skewed": {"in time": [p(clock_offset=(-0.1, 0.1))], "a slow login": [p(clock_offset=(-0.1, 9))]},
    "unit_failed": {
        "active": [p(units={"munge": "active", "sshd": "reloading"})],
        "no systemd": [p(units=None), p("n2", units={"munge": "active"})],
    },
    "gpu_faulty": {
        "N/A": [n(gpus=1), gpus()],
        "no GPUs and no driver": [n(), gpus(0, "nvidia-smi says: NVIDIA-SMI has failed")],
        "MIG": [n(gpus=7), p(gpus=GpuReport(gpus=(Gpu(bus="0"),), devices=7))],
        "a login confined to a job": [n(gpus=4), p(gpus=GpuReport(devices=1, limited=True)), p("n2")],
    },
    "link_degraded": {
        "no InfiniBand": [p()],
        "uncabled on all peers": fabric((UP, SPARE), (UP, SPARE)),
        "an adapter that nobody uses": fabric((DOWN,), (DOWN,)),
        "a spare port that one peer uses": fabric((UP, SECOND), *[(UP, SPARE)] * 4),
        "an older adapter": fabric((UP,), (UP,), (Link(name="mlx5_0:1", model="MT4115", gbps=100),)),
    },
    "login_overloaded": {
        "a burst": [login(load=(30, 7, 2))],
        "a compute node": [p(cpus=8, load=(99, 99, 99)), login()],
    },
    "login_hog": {
        "young": [running(age=timedelta(minutes=20))],
        "idle now": [running(busy_cores=0)],
        "busy only now": [running(cpu_time=timedelta(minutes=5))],
        "one thread": [running(busy_cores=1.02, cpu_time=HOUR)],
        "a daemon": [running(uid=0)],
        "a job": [running(job="7")],
        "a compute node": [running(login_node=False), replace(running(uid=0), name="login2")],
    },
}
