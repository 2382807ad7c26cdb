"""What users wrote against a release keeps working, and what they stored with one keeps opening."""

import json

import msgspec

from hpcvitals.results import read_results
from tests.interface import interface, pinned
from tests.support import RELEASED, verdicts

RESULTS = RELEASED / "results-1.json"
STORED = json.loads(RESULTS.read_text())["hpcvitals"]


def holds(new, old):
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_the_public_interface_only_grows():
    present = interface()
    assert pinned() - present == set(), "these were released, and must keep working"
    assert present - pinned() == set(), "pin what is new with `python -m tests.interface`"


def test_a_snapshot_of_format_1_gives_its_findings(cli):
    done = cli("run", "--snapshot", RELEASED / "snapshot-1.zip")
    then = {check["id"] for check in STORED["checks"]}
    assert done.code == 2
    assert holds([f for f in done.results["findings"] if f["check"] in then], STORED["findings"])
    assert holds(done.results["clusters"][0]["nodes"], STORED["clusters"][0]["nodes"])
    assert all(source["ok"] for source in done.results["sources"])


def test_results_of_format_1_open_whole(cli, tmp_path):
    assert holds(msgspec.to_builtins(read_results(RESULTS)), STORED)
    assert cli("report", RESULTS).code == 2
    page = (tmp_path / "hpcvitals-out/report.html").read_text()
    assert all(subject in page for _, subject, _ in verdicts(STORED))
