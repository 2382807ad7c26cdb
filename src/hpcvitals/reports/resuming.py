"""The nodes that are fit to resume, in words."""

from collections import defaultdict

from hpcvitals.results import Results, Resumable
from hpcvitals.text import fold, listing


def assurance(resumable: Resumable, results: Results) -> str:
    """What the verdict rests on."""
    if len(resumable.not_probed) == len(resumable.nodes):
        probed = "not probed, so judged only on what the scheduler knows"
    else:
        probed = f"probed, but for {fold(resumable.not_probed, most=60)}" if resumable.not_probed else "probed"
    if resumable.not_rebooted:
        probed += f"; {fold(resumable.not_rebooted, most=60)} did not reboot like the others, so see that it is alive"
    if resumable.only_rebooted:
        probed += f"; {fold(resumable.only_rebooted, most=60)} marked only as unexpectedly rebooted"
    if resumable.still_reserved:
        probed += f"; {fold(resumable.still_reserved, most=60)} back when the reservation ends"
    if resumable.closed_queues:
        probed += f"; still closed: {listing(resumable.closed_queues, 3)}"
    return probed + ("" if results.baseline_at else "; with no baseline, an overwritten drain reason cannot be seen")


def held_back(resumable: Resumable, most: int) -> list[tuple[str, str]]:
    """The nodes that are not, and why: the commonest reasons first."""
    alike = defaultdict(list)
    for name, why in resumable.held_back.items():
        alike[why].append(name)
    found = sorted(alike.items(), key=lambda entry: -len(entry[1]))
    if len(found) > most:
        rest = [name for _, names in found[most - 1 :] for name in names]
        found = [*found[: most - 1], ("for various reasons, which results.json lists", rest)]
    return [(fold(names, most=60), why) for why, names in found]
