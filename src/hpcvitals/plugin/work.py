"""What one session is to judge."""

from dataclasses import dataclass, field
from functools import cached_property

from hpcvitals.loading import Target
from hpcvitals.plugin.selection import Selection
from hpcvitals.plugin.waiving import Waivers


@dataclass(frozen=True)
class Work:
    targets: list[Target]
    selection: Selection = field(default_factory=Selection)
    overrides: dict[str, str] = field(default_factory=dict)
    chosen: set[str] | None = None  # Check ids; None for all.
    sweep: bool = True
    rerun: list[str] = field(default_factory=list)
    scope: str | None = None
    by_keyword: bool = False  # Plain pytest's -k, which can drop any item.

    @cached_property
    def waivers(self) -> list[Waivers]:
        """For each target."""
        return [Waivers(target.plan.waivers, target.cluster) for target in self.targets]
