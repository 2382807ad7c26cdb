"""hpcvitals record."""

import sys
from argparse import Namespace

from hpcvitals.capture.snapshot import write_snapshot
from hpcvitals.cli.checks import validate_inventory
from hpcvitals.cli.progress import capture, progress
from hpcvitals.loading import Origin, load
from hpcvitals.results import EXIT_CODES
from hpcvitals.text import count, printable

_MOST_LINES = 10


def record(options: Namespace) -> int:
    origin = Origin(options.inventory, probe=options.probe, limit=options.limit)
    validate_inventory(origin.site, options.checks)
    with progress() as say:
        recordings = capture(origin, say)
        write_snapshot(options.output, recordings)
        clusters = [target.cluster for target in load(recordings, origin)]
    failures = [(c, source) for c in clusters for source in c.sources.values() if source.status == "failed"]
    for cluster in clusters:
        counts = {"nodes": count(len(cluster.nodes), "node"), "jobs": count(len(cluster.jobs), "job")}
        counts["probes"] = count(sum(not probe.problem for probe in cluster.probes), "probe")
        held = ", ".join(text for name, text in counts.items() if cluster.source(name).status == "ok")
        print(
            printable(f"Recorded {cluster.name} in {options.output}" + (f": {held}" if held else "")),
            flush=True,
        )
    for cluster, source in failures:
        print(
            printable(f"hpcvitals: {cluster.name}: could not read {source.name}: {source.detail}"),
            file=sys.stderr,
        )
    silent = [(cluster, probe) for cluster in clusters for probe in cluster.probes if probe.problem]
    for cluster, probe in silent[:_MOST_LINES]:
        print(printable(f"hpcvitals: {cluster.name}: could not probe {probe.name}: {probe.problem}"), file=sys.stderr)
    if len(silent) > _MOST_LINES:
        print(f"hpcvitals: nor {len(silent) - _MOST_LINES:,} more", file=sys.stderr)
    return EXIT_CODES["unknown" if failures or silent else "ok"]
