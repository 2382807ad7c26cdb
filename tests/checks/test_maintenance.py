"""Known and fixed findings, the nodes of a maintenance, and which of them are fit to resume."""

import re
from dataclasses import replace

import pytest

from hpcvitals.inventory import Plan
from hpcvitals.inventory.waivers import Waiver
from hpcvitals.loading import Target
from hpcvitals.model import Probe, Reservation, Source
from hpcvitals.model.maintenance import under_maintenance
from hpcvitals.plugin.selection import Selection
from hpcvitals.plugin.work import Work
from tests.checks.building import GIB, ago, expecting, four, j, make_cluster, n, q
from tests.checks.cases.baseline import was
from tests.checks.cases.jobs_and_users import hole

NO_PROBES = Source(name="probes", status="absent")
NO_INVENTORY = Source(name="inventory", status="absent")


def run(suite, *things, maintenance=None, waivers=(), **work):
    made = make_cluster([NO_PROBES, NO_INVENTORY, *things])
    made = under_maintenance(made, re.compile(maintenance)) if maintenance else made
    return suite.run(Work([Target(made, Plan(waivers=list(waivers)))], **work))


def statuses(judged):
    return {(f.check, f.subject): f.status for f in judged.results.findings}


def drained(name="n1", reason="patching", **fields):
    return n(name, **{"state": "drained", "reason": reason} | fields)


def test_known_new_and_fixed(suite):
    before = was(NO_INVENTORY, *four("drained"), j("held", held_by="admin"))
    judged = run(suite, *four("drained"), n("up9", load=99.0), before)
    assert statuses(judged) == {("node_drained", "n0"): "known", ("node_overloaded", "up9"): "warning"}
    assert [(f.check, f.subject) for f in judged.results.fixed] == [("job_held", "1")]


@pytest.mark.parametrize(("load", "status"), [(55.0, "known"), (90.0, "warning")])
def test_a_measurement_is_worse_only_beyond_noise(suite, load, status):
    results = run(suite, n(load=load), was(n(load=50.0))).results
    assert [f.status for f in results.findings] == [status]
    assert results.status == {"known": "ok"}.get(status, status)


def test_a_new_critical_does_not_hide_behind_known_causes(suite):
    judged = run(suite, *four("down", "down", "down"), was(*four("down", "down")))
    assert statuses(judged)["queue_degraded", "q"] == "critical"
    assert "worse than in the baseline: 2 of 4" in str([f.note for f in judged.results.findings])


@pytest.mark.parametrize(
    "now",
    [
        [n(state="down")],
        [n(load=None)],
        [n(), Source(name="nodes", status="failed", detail="no answer")],
        [n(state="maintenance", in_maintenance=True)],
    ],
)
def test_what_could_not_be_seen_is_not_fixed(suite, now):
    assert run(suite, n(), was(n(load=99.0))).results.fixed
    assert not run(suite, *now, was(n(load=99.0))).results.fixed


def test_cleared_needs_the_check_and_the_subject_to_have_been_taken(suite):
    things = n(), n("n2"), j()
    whole = run(suite, *things).cleared
    assert whole("c", "node_down", "n2") and whole("c", "job_held", "ended-since") and whole("c", "node_down", "nodes")
    limited = run(suite, *things, selection=Selection("n1", nodes=frozenset({"n1"}))).cleared
    assert limited("c", "node_down", "n1")
    assert not any(limited("c", *key) for key in [("node_down", "n2"), ("queue_closed", "q"), ("job_held", "9")])
    assert not run(suite, *things, chosen={"job_held"}).cleared("c", "node_down", "n1")
    assert not run(suite, *things, overrides={"node_down_enabled": False}).cleared("c", "node_down", "n1")
    blind = run(suite, Source(name="nodes", status="failed", detail="no answer")).cleared
    assert not blind("c", "node_down", "n1") and not blind("c", "node_down", "nodes")
    assert not whole("other", "node_down", "n1")


def test_a_maintenance_excuses_the_drain_and_its_queue(suite):
    things = drained(), drained("n2"), q(open=False, nodes=("n1", "n2"))
    assert run(suite, *things).results.status == "critical"
    results = run(suite, *things, maintenance="patch").results
    assert (results.status, results.findings) == ("ok", [])
    [fit] = results.fit_to_resume
    assert (fit.nodes, fit.not_probed, fit.held_back) == (["n1", "n2"], ["n1", "n2"], {})
    assert fit.command == "scontrol update NodeName='n[1-2]' State=RESUME"


def test_other_losses_still_degrade_the_queue(suite):
    assert ("queue_degraded", "q") in statuses(run(suite, *four("down", "down"), drained("m"), maintenance="patch"))


WINDOW = Reservation(name="patch-day", nodes=("n1",), active=True, maintenance=True)


@pytest.mark.parametrize(
    "things",
    [
        [drained(state="down")],
        [drained(state="down", transition="rebooting")],
        [n(state="down", reason="Not responding", in_maintenance=True), WINDOW],
    ],
)
def test_a_silent_node_fails(suite, things):
    assert statuses(run(suite, *things, maintenance="patch")) == {("node_down", "n1"): "warning"}


@pytest.mark.parametrize("reason", ["patching", "Node unexpectedly rebooted"])
def test_an_unexpected_reboot_passes(suite, reason):
    results = run(suite, n(state="down", reason=reason, unexpected_reboot=True), maintenance="patch").results
    assert (results.status, results.fit_to_resume[0].nodes) == ("ok", ["n1"])
    assert results.fit_to_resume[0].only_rebooted == ["n1"] * (reason != "patching")


def test_a_node_that_is_only_reserved_needs_no_command(suite):
    [fit] = run(suite, n(state="maintenance", in_maintenance=True), WINDOW, maintenance="patch").results.fit_to_resume
    assert (fit.nodes, fit.still_reserved, fit.command) == (["n1"], ["n1"], None)


def test_it_says_which_nodes_were_probed(suite):
    [fit] = run(suite, drained(), drained("n2"), Probe(name="n1"), maintenance="patch").results.fit_to_resume
    assert fit.not_probed == ["n2"]


def test_it_names_a_node_that_did_not_reboot_like_the_others(suite):
    nodes = drained(booted=ago(5)), drained("n2", booted=ago(999))
    [fit] = run(suite, *nodes, was(n(), n("n2")), maintenance="patch").results.fit_to_resume
    assert (fit.nodes, fit.not_rebooted) == (["n1", "n2"], ["n2"])


SMALL = {"memory": 32 * GIB}
FAILED = {"status": "failed", "detail": "no answer"}


@pytest.mark.parametrize(
    ("things", "options", "why"),
    [
        ([drained(), was(drained(reason="bad DIMM"))], {}, "drained in the baseline: bad DIMM"),
        ([drained(), was(n(state="down"))], {}, "down in the baseline"),
        ([drained(reason="bad DIMM"), WINDOW], {}, "drained for another reason: bad DIMM"),
        ([drained(**SMALL), was(n())], {}, "node_shrank"),
        ([drained(load=20.0)], {}, "node_unexplained_load"),
        ([drained(**SMALL), expecting(memory=64 * GIB), was(n(**SMALL), expecting(memory=64 * GIB))], {}, "known"),
        ([drained(cpus_used=99)], {"waivers": [Waiver(check=("*",), name="*", reason="fine")]}, "waived"),
        ([drained(), Source(name="accounting", **FAILED)], {}, "no answer"),
        ([drained(), was(), Source(name="baseline", **FAILED)], {}, "no answer"),
        ([drained(), expecting(expect_reboot=True), was(n())], {}, "node_not_rebooted had no data"),
        ([drained(booted=ago(999)), expecting(expect_reboot=True), was(n())], {}, "was not rebooted"),
        ([drained()], {"chosen": {"node_down"}}, "not every check ran"),
        ([drained(state="off")], {}, "it is off"),
        ([drained(powered_down=True)], {}, "it is off"),
        ([drained(reboot_pending=True)], {}, "its reboot is pending"),
        ([drained(), *hole()], {}, "eats jobs"),
        ([drained(), was(n(reason="short.q is disabled here"))], {}, "short.q is disabled"),
        ([drained(host="n1"), was(n(host="n1"), n("n1[1]", host="n1"))], {}, "n1[1] was in the baseline"),
        ([drained(host="n1"), drained("n1[1]", "bad DIMM", host="n1")], {}, "bad DIMM"),
    ],
)
def test_never_fit(suite, things, options, why):
    [fit] = run(suite, *things, maintenance="patch", **options).results.fit_to_resume
    assert (fit.nodes, fit.command) == ([], None)
    assert why in fit.held_back["n1"]


def test_an_overwritten_drain_is_not_fixed(suite):
    assert run(suite, drained(), was(drained(reason="bad DIMM")), maintenance="patch").results.fixed == []


@pytest.mark.parametrize(
    ("before", "now"),
    [
        ([n(), *hole()], [drained(reason="scratch"), *hole()]),
        ([drained()], [drained(state="error")]),
        ([drained(), n("n2")], [n("n2")]),
        (four("down", "down"), four("down", "down", in_maintenance=True)),
    ],
)
def test_a_fault_that_is_only_masked_is_not_fixed(suite, before, now):
    assert run(suite, *before).results.findings
    assert run(suite, *now, was(*before)).results.fixed == []


@pytest.mark.parametrize(("reason", "status"), [("12 ECC errors", "known"), ("/home is not mounted", "warning")])
def test_another_drain_reason_is_another_fault(suite, reason, status):
    assert statuses(run(suite, drained(reason=reason), was(drained(reason="9 ECC errors")))) == {
        ("node_drained", "n1"): status
    }


def test_a_node_that_drops_off_htcondors_list_is_not_cleared(suite):
    pool = replace(make_cluster([n()]), scheduler="htcondor")
    assert run(suite, n()).cleared("c", "node_drained", "retired")
    assert not suite.run(Work([Target(pool, Plan())])).cleared("c", "node_drained", "dead")


def test_a_misspelt_maintenance_cannot_pass_a_silent_node(suite):
    results = run(suite, n(state="down", in_maintenance=True), n("n2"), WINDOW, maintenance="pacth").results
    assert results.status == "unknown" and "matches no node" in results.errors[0]


def test_a_maintenance_that_only_disabled_every_queue(suite):
    results = run(suite, n(), q(open=False, state="disabled"), maintenance="disabled").results
    [fit] = results.fit_to_resume
    assert (results.status, fit.nodes, fit.closed_queues) == ("ok", ["n1"], ["q"])
