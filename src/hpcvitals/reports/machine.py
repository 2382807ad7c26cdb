"""junit.xml for CI servers, and metrics.prom for node_exporter's textfile collector."""

from collections import Counter, defaultdict
from xml.etree.ElementTree import Element, SubElement, tostring

from hpcvitals.reports.groups import label
from hpcvitals.results import EXIT_CODES, WORST_FIRST, Finding, Results, Status
from hpcvitals.text import count, printable

_MOST_LINES = 200


def junit(results: Results) -> bytes:
    """One test case for each check."""
    findings: dict[str, list[Finding]] = defaultdict(list)
    for finding in results.findings:
        findings[finding.check].append(finding)
    suite = Element("testsuite", name="hpcvitals", timestamp=results.taken_at.isoformat())
    for check in results.checks:
        case = SubElement(suite, "testcase", classname=f"hpcvitals.{check.subject}", name=check.id)
        found = findings[check.id]
        statuses = {finding.status for finding in found}
        lines = [printable(f"{f.status}: {f.cluster}: {label(f)} {f.message}") for f in found[:_MOST_LINES]]
        if statuses & {"critical", "warning", "unknown"}:
            tag = "failure" if statuses & {"critical", "warning"} else "error"
            SubElement(case, tag, message=count(len(found), "finding")).text = "\n".join(lines)
        elif found:
            SubElement(case, "system-out").text = "\n".join(lines)
        elif not check.judged:
            SubElement(case, "skipped", message="nothing to judge")
    for error in results.errors:
        SubElement(
            SubElement(suite, "testcase", classname="hpcvitals", name="run"),
            "error",
            message=printable(error),
        )
    for attribute, tag in (
        ("tests", "."),
        ("failures", "failure"),
        ("errors", "error"),
        ("skipped", "skipped"),
    ):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    root = Element("testsuites")
    root.append(suite)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True))


def _gauge(name: str, meaning: str, samples: list[tuple[dict[str, str], float]]) -> str:
    lines = [f"# HELP hpcvitals_{name} {meaning}", f"# TYPE hpcvitals_{name} gauge"]
    for labels, value in samples:
        escaped = {key: printable(text).replace("\\", "\\\\").replace('"', '\\"') for key, text in labels.items()}
        pairs = ",".join(f'{key}="{text}"' for key, text in escaped.items())
        lines.append(f"hpcvitals_{name}{f'{{{pairs}}}' if pairs else ''} {value:.0f}")
    return "\n".join(lines) + "\n"


def status_metric(status: Status) -> str:
    return _gauge("status", "0 healthy, 1 warning, 2 critical, 3 unknown.", [({}, EXIT_CODES[status])])


def metrics(results: Results) -> bytes:
    """No label names a node, a job or a user, so the number of series does not grow with the cluster."""
    found = Counter((finding.cluster, finding.check, finding.status) for finding in results.findings)
    findings: list[tuple[dict[str, str], float]] = [
        (
            {"cluster": cluster.name, "check": check.id, "status": status},
            found[cluster.name, check.id, status],
        )
        for cluster in results.clusters
        for check in results.checks
        for status in WORST_FIRST[:4]
    ]
    gauges = [
        status_metric(results.status),
        _gauge("last_run_timestamp_seconds", "When the data was taken.", [({}, results.taken_at.timestamp())]),
        _gauge("findings", "Findings of each check, by status.", findings),
        _gauge(
            "source_ok",
            "Whether each kind of data could be read.",
            [({"cluster": source.cluster, "source": source.name}, source.ok) for source in results.sources],
        ),
    ]
    return "".join(gauges).encode()
