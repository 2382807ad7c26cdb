"""From hpcvitals' results to a verdict on each host, and one on the cluster as a whole."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from .hosts import Head, Names

Finding = dict  # As in results.json.

NODE_SUBJECTS = ("node", "expected_node", "baseline_node", "probe")  # Of a check. Its findings are of the kind node.
WORST_FIRST = ("critical", "unknown", "warning")


def _sentence(finding: Finding, host: str | None = None) -> str:
    subject = "" if finding["subject"] == host else f"{finding['subject']}: "
    return f"{finding['status']}: {subject}{finding['message']} [{finding['check']}]"


def _blind_spots(findings: list[Finding]) -> list[str]:
    """One failed command stops many checks, and is said once."""
    return list(dict.fromkeys(f"unknown: {finding['message']}" for finding in findings))


def _first_causes(findings: list[Finding]) -> list[Finding]:
    """Without those that follow from another of them."""
    present = [{"check": finding["check"], "subject": finding["subject"]} for finding in findings]
    return [finding for finding in findings if finding.get("caused_by") not in present] or findings


def cluster_problems(results: dict[str, Any]) -> list[str]:
    """What is critical, or could not be told, beyond single nodes."""
    problems = [f"unknown: {error}" for error in results.get("errors", ())]
    for finding in results["findings"]:
        if finding["kind"] in ("cluster", "service", "queue") and finding["status"] in ("critical", "unknown"):
            problems.append(_sentence(finding))
    return problems + _blind_spots(
        [f for f in results["findings"] if (f["kind"], f["status"]) == ("source", "unknown")]
    )


class _Cluster:
    def __init__(self, view: dict[str, Any], results: dict[str, Any], head: Head | None) -> None:
        self.name, self.head = view["name"], head
        self.nodes = {node["name"]: node for node in view["nodes"] or ()}
        findings = [finding for finding in results["findings"] if finding["cluster"] == self.name]
        self.services = [finding for finding in findings if finding["kind"] == "service"]
        self.findings: dict[str, list[Finding]] = defaultdict(list)
        for finding in findings:
            if finding["kind"] == "node":
                self.findings[finding["subject"]].append(finding)
        self.names = Names(list(self.nodes.values()), set(self.findings))

        checks = {check["id"]: check for check in results["checks"] if check["subject"] in NODE_SUBJECTS}
        stopped = [f for f in findings if (f["kind"], f["status"]) == ("source", "unknown") and f["check"] in checks]
        self.doubts = [f"unknown: {error}" for error in results.get("errors", ())] + _blind_spots(stopped)
        if not self.doubts and not any(check["judged"] for check in checks.values()):
            self.doubts = ["unknown: no check of a node had anything to judge"]

        resumable = next((each for each in results.get("fit_to_resume", ()) if each["cluster"] == self.name), {})
        self.fit, self.held_back = set(resumable.get("nodes", ())), resumable.get("held_back", {})

    def lists(self, host: str) -> bool:
        return bool(self.head and self.head.listed and host in self.head.listed)


def _verdict(host: str, clusters: list[_Cluster], failing: tuple[str, ...]) -> dict[str, Any]:
    findings: list[Finding] = []
    doubts: list[str] = []
    nodes: list[tuple[_Cluster, str]] = []
    led = [cluster for cluster in clusters if cluster.head and cluster.head.host == host]
    possible = [cluster for cluster in clusters if cluster.lists(host)] or clusters  # Two may each have an n01.
    for cluster in possible:
        names = sorted(cluster.names.of(host))
        findings += [finding for name in names for finding in cluster.findings.get(name, ())]
        nodes += [(cluster, name) for name in names if name in cluster.nodes]
        if names:
            doubts += cluster.doubts
    for cluster in led:
        findings += cluster.services
        if not cluster.nodes:
            doubts += cluster.doubts
    failures = [finding for finding in findings if finding["status"] in failing]
    if not nodes and not led and not failures:
        unread = [doubt for cluster in possible if not cluster.nodes for doubt in cluster.doubts]
        doubts += unread or ["unknown: the scheduler knows no such node, or several that it could be"]

    seen = {finding["status"] for finding in findings} | ({"unknown"} if doubts else set())
    passed = not failures and not doubts
    held_back = [cluster.held_back[name] for cluster, name in nodes if name in cluster.held_back]
    return {
        "passed": passed,
        "status": next((status for status in WORST_FIRST if status in seen), "ok"),
        "reasons": [_sentence(finding, host) for finding in _first_causes(failures)] + list(dict.fromkeys(doubts)),
        "findings": findings,
        "nodes": [name for _, name in nodes],
        "fit_to_resume": passed and bool(nodes) and all(name in cluster.fit for cluster, name in nodes),
        "held_back": held_back[0] if held_back else None,
    }


def by_host(results: dict[str, Any], hosts: list[str] | None, heads: list[Head], fail_on: str) -> dict[str, Any]:
    """With no `hosts`, every machine that the results name."""
    head_of = {head.cluster: head for head in heads}
    only = heads[0] if len(heads) == len(results["clusters"]) == 1 else None  # A snapshot keeps its own name.
    clusters = [_Cluster(view, results, head_of.get(view["name"], only)) for view in results["clusters"]]
    if hosts is None:
        hosts = [node.get("host") or name for cluster in clusters for name, node in cluster.nodes.items()]
        hosts += [name for cluster in clusters for name in cluster.findings if name not in cluster.nodes]
    failing = WORST_FIRST if fail_on == "warning" else WORST_FIRST[:2]
    return {host: _verdict(host, clusters, failing) for host in dict.fromkeys(hosts)}
