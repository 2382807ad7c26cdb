"""Finding the waiver that covers a finding."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

from hpcvitals.errors import InputError
from hpcvitals.inventory.waivers import Waiver
from hpcvitals.model import Cluster
from hpcvitals.results import Finding
from hpcvitals.text import printable
from hpcvitals.text.hostlist import expand_typed
from hpcvitals.text.hostnames import name_matcher


def _matches(text: str, pattern: str) -> bool:
    return text == pattern or fnmatchcase(text.lower(), pattern.lower())


class Waivers:
    """Those of one cluster."""

    def __init__(self, waivers: Sequence[Waiver], cluster: Cluster) -> None:
        self._cluster = cluster
        names = {name.lower() for name in (cluster.name, cluster.own_name) if name}
        own = (waiver for waiver in waivers if waiver.cluster is None or waiver.cluster.lower() in names)
        self._waivers = sorted(own, key=self.has_expired)
        self._of_check: dict[str, list[Waiver]] = {}

    def has_expired(self, waiver: Waiver) -> bool:
        return waiver.expires is not None and waiver.expires < self._cluster.now

    def expired(self) -> Iterator[str]:
        for waiver in filter(self.has_expired, self._waivers):
            yield printable(f"the waiver of {waiver.title} expired on {waiver.expires:%Y-%m-%d} ({waiver.reason})")

    @cached_property
    def _ranges(self) -> dict[str, frozenset[str]]:
        cluster = self._cluster
        names = {name for node in (*cluster.nodes, *cluster.baseline_nodes) for name in (node.name, node.machine)}
        names.update(cluster.listed, (probe.name for probe in cluster.probes))
        match = name_matcher(names)
        try:
            return {
                text: frozenset([text] if text in names else map(match, expand_typed(text)))
                for text in {waiver.nodes for waiver in self._waivers if waiver.nodes}
            }
        except ValueError as error:
            raise InputError(f"a waiver in the snapshot cannot be used: {error}") from error

    def _covers(self, waiver: Waiver, finding: Finding) -> bool:
        node = self._cluster.node(finding.subject) if finding.kind == "node" else None
        hosts = {finding.subject, node.machine if node else ""} if finding.kind == "node" else set()
        user = finding.subject if finding.kind == "user" else finding.owner
        reason = node.reason if node else None
        return (
            (not waiver.nodes or not hosts.isdisjoint(self._ranges[waiver.nodes]))
            and (not waiver.users or (user or "").lower() in map(str.lower, waiver.users))
            and (not waiver.name or any(_matches(n, waiver.name) for n in (finding.subject, finding.job_name) if n))
            and (not waiver.drain_reason or bool(reason and _matches(reason, f"*{waiver.drain_reason}*")))
        )

    def find(self, check: str, finding: Finding) -> Waiver | None:
        """One that is in force, or else one that has expired."""
        if check not in self._of_check:
            self._of_check[check] = [w for w in self._waivers if any(_matches(check, p) for p in w.check)]
        return next((waiver for waiver in self._of_check[check] if self._covers(waiver, finding)), None)
