"""Which checks and subjects a run takes: -k, --limit and --subject."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from _pytest.mark.expression import Expression

from hpcvitals.errors import InputError, suggest
from hpcvitals.inventory import Site
from hpcvitals.loading.limit import limited
from hpcvitals.model import Cluster, Job
from hpcvitals.plugin.catalogue import SUBJECTS


def choose_checks(expression: str | None, ids: Collection[str]) -> set[str]:
    if not expression or not expression.strip():
        return set(ids)
    try:
        compiled = Expression.compile(expression)
    except SyntaxError as error:
        raise InputError(f"-k {expression} is not a valid expression: {error.msg}") from error

    def matches(check_id: str) -> bool:
        return compiled.evaluate(lambda word, /, **_: word.lower().removeprefix("test_") in check_id.lower())

    if not (chosen := set(filter(matches, ids))):
        raise InputError(f"-k {expression} matches no check; {suggest(expression, ids)}")
    return chosen


def name_of(subject: Any) -> str:
    return subject.id if isinstance(subject, Job) else str(subject.name)


def _all_subjects(cluster: Cluster, kind: str) -> Sequence[Any]:
    subjects: Sequence[Any] = (cluster,) if kind == "cluster" else getattr(cluster, kind + "s")
    return subjects


@dataclass(frozen=True)
class Selection:
    limit: str | None = None
    subject: str | None = None
    nodes: frozenset[str] | None = None

    @classmethod
    def make(cls, limit: str | None, subject: str | None, site: Site | None, clusters: list[Cluster]) -> "Selection":
        nodes = None if limit is None else limited(limit, site, clusters)
        selection = cls(limit, subject, nodes)
        # Where data is missing, the subject may be in it. The unknown verdicts will say so.
        blind = any(source.status == "failed" for cluster in clusters for source in cluster.sources.values())
        found = any(selection.subjects(cluster, kind) for cluster in clusters for kind in SUBJECTS)
        if subject is not None and not found and not blind:
            raise InputError(f"--subject {subject} is no node, job, user, queue or service here")
        return selection

    def takes(self, kind: str) -> bool:
        """The services stay under --limit, since they say whether anything else can be believed."""
        return self.nodes is None or kind not in ("queue", "user")

    def subjects(self, cluster: Cluster, kind: str) -> Sequence[Any]:
        subjects = _all_subjects(cluster, kind) if self.takes(kind) else ()
        if self.nodes is not None and kind == "job":
            subjects = [job for job in subjects if not self.nodes.isdisjoint(job.nodes)]
        elif self.nodes is not None and kind in ("node", "expected_node", "probe"):
            subjects = [node for node in subjects if node.name in self.nodes]
        if self.subject is not None:
            subjects = [subject for subject in subjects if name_of(subject) == self.subject]
        return subjects
