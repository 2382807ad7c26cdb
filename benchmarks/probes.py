"""Probing 200 hosts of the Slurm lab, beside a bare `clush true`; and replaying 10,000 probes. Needs root.

python -m benchmarks.probes [--hosts N] [--rounds N]
"""

import argparse
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from hpcvitals.capture.recording import Recording
from hpcvitals.capture.snapshot import write_snapshot
from hpcvitals.inventory.probing import FANOUT
from hpcvitals.loading import Origin, load
from hpcvitals.probes.script import INTERVAL

ROOT = Path(__file__).resolve().parent.parent
LAB = ROOT / "tests/live/slurm/lab.sh"
REPLAYED = 10_000
# All the hosts and their ssh clients share one machine's CPUs, so a login takes far longer than on a cluster.
TIMEOUT = 300


def _seconds(action: Callable[[], object]) -> float:
    began = time.monotonic()
    action()
    return time.monotonic() - began


def _replay(recording: Recording, path: Path) -> str:
    """With each copy's counters changed, as they would differ between real nodes."""
    assert recording.probes
    chance = random.Random(0)

    def varied(text: str) -> str:
        return re.sub(r"(?<=\d\d\d)\d\d\b", lambda _: f"{chance.randrange(100):02}", text)

    sample = [replace(probe, stdout=varied(probe.stdout)) for probe in recording.probes]
    probes = [replace(sample[number % len(sample)], name=f"h{number}") for number in range(REPLAYED)]
    writing = _seconds(lambda: write_snapshot(path, [replace(recording, probes=probes)]))
    origin = Origin(snapshots=[path])
    reading = _seconds(lambda: load(origin.recordings(), origin))
    megabytes = path.stat().st_size / 1e6
    return (
        f"{REPLAYED:,} probes: a snapshot of {megabytes:.1f} MB, written in {writing:.1f} s and read in {reading:.1f} s"
    )


def _measure(folder: Path, hosts: int, rounds: int) -> None:
    """Inside the lab."""
    inventory, snapshot, programs = folder / "hosts", folder / "probed.zip", Path(sys.executable).parent
    inventory.write_text(
        f"head ansible_connection=local hpcvitals_scheduler=slurm hpcvitals_probe_timeout={TIMEOUT}\n"
        f"h[1:{hosts}] hpcvitals_probe=true hpcvitals_mounts=/srv\n"
    )
    commands = {
        "clush true": [f"{programs}/clush", "-S", "-f", str(FANOUT), "-t", str(TIMEOUT), "-w", f"h[1-{hosts}]", "true"],
        "hpcvitals record": [f"{programs}/hpcvitals", "record", "-i", str(inventory), "-o", str(snapshot)],
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    for name, command in list(commands.items()) * rounds:
        began = time.monotonic()
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        times[name].append(time.monotonic() - began)
        if done.returncode:
            sys.exit(f"{name} failed: {done.stderr[-500:]}")
    for name, taken in times.items():
        print(f"{name}, {hosts} hosts: {statistics.median(taken):.1f} s ({min(taken):.1f} to {max(taken):.1f})")
    bare, probing = map(statistics.median, times.values())
    print(f"probing takes {probing / bare:.2f} times as long; the aim is at most {2 * bare + INTERVAL:.1f} s")
    sys.stdout.flush()
    print(_replay(Origin(snapshots=[snapshot]).recordings()[0], folder / "large.zip"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=200, help="at most 250")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        _measure(options.inside, options.hosts, options.rounds)
        return
    subprocess.run([LAB.with_name("install.sh")], check=True)
    with tempfile.TemporaryDirectory() as folder:
        state = Path(folder, "cluster")
        try:
            # Apart, or each probe would list the processes of all the others.
            hosts = {"LAB_HOSTS": f"h[1-{options.hosts}]", "LAB_APART": "yes"}
            subprocess.run([LAB, "up", state], env=os.environ | hosts, check=True)
            again = [sys.executable, "-m", "benchmarks.probes", *sys.argv[1:], f"--inside={folder}"]
            sys.exit(subprocess.run([LAB, "run", state, *again], cwd=ROOT).returncode)
        finally:
            subprocess.run([LAB, "down", state], check=True)


if __name__ == "__main__":
    main()
