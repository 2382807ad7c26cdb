"""Deciding, before anything runs, what each pytest item will judge."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from msgspec.structs import replace as replace_fields

from hpcvitals.loading import Target
from hpcvitals.model import Cluster, Source
from hpcvitals.plugin.catalogue import Check
from hpcvitals.plugin.selection import Selection, name_of
from hpcvitals.plugin.settings import Values, resolver
from hpcvitals.text import count, listing


@dataclass(frozen=True, repr=False)
class Batch:
    """One check on some subjects of one cluster, or the reason why it cannot judge them."""

    check: Check
    cluster: Cluster
    settings: Callable[[str | None], Values]
    setting: Callable[..., Any]  # Any check's setting, for the fixture of that name.
    label: str
    subjects: Sequence[Any] = ()
    failed_source: Source | None = None
    not_covered: str | None = None

    def __repr__(self) -> str:
        return f"<{self.check.id} on {self.label}>"

    def one_by_one(self) -> list["Batch"]:
        return [replace(self, subjects=(one,), label=name_of(one)) for one in self.subjects] or [self]


def _partly_failed(source: Source) -> Source:
    return replace_fields(source, status="failed", detail=listing(source.unreadable, 3))


def plan_batches(
    check: Check,
    target: Target,
    selection: Selection,
    overrides: Mapping[str, Any],
    setting: Callable[..., Any],
) -> Iterator[Batch]:
    cluster = target.cluster
    settings = resolver(check, target.plan, overrides)
    batch = Batch(check, cluster, settings, setting, label=cluster.name)
    if not selection.takes(check.subject):
        yield batch
        return
    hosts = target.plan.hosts if check.on_nodes else ()
    if not any(settings(name)["enabled"] for name in (None, *hosts)):
        yield replace(batch, label="off", not_covered="switched off in the settings")
        return

    needed = [cluster.source(name) for name in check.needs]
    if absent := next((source for source in needed if source.status == "absent"), None):
        yield replace(batch, label=absent.name, not_covered=absent.gap)
        return
    subjects = selection.subjects(cluster, check.subject)
    own_data_whole = all(s.status == "ok" and not s.unreadable for s in needed[: 2 if check.on_nodes else 1])
    if not subjects and own_data_whole and (selection.subject or selection.limit):
        yield batch  # Nothing of this kind was asked about, so its other sources do not matter.
        return
    needed += [cluster.source(name) for name in check.optional]
    if failed := next((source for source in needed if source.status == "failed"), None):
        yield replace(batch, label=failed.name, failed_source=failed)
        return
    if partial := next((source for source in needed if source.unreadable), None):
        yield replace(batch, label=partial.name, failed_source=_partly_failed(partial))

    if check.on_nodes:
        wanted = [node for node in subjects if settings(node.name)["enabled"]]
        if off := len(subjects) - len(wanted):
            yield replace(batch, label="off", not_covered=f"switched off for {count(off, 'node')}")
        subjects = wanted
    yield replace(batch, subjects=subjects)
