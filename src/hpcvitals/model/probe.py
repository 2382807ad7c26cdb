"""What was seen inside one machine."""

from msgspec import Struct

from hpcvitals.model.placement import Placement


class Probe(Struct, frozen=True, kw_only=True):
    name: str  # The scheduler's name for the node; for any other host, the inventory's.
    login: bool = False
    problem: str | None = None  # Why it gave no whole answer.
    mount_points: tuple[str, ...] | None = None  # The lasting mounts, without those of jobs and sessions.
    placement: Placement | None = None

    def __repr__(self) -> str:
        return f"<Probe {self.name}>"
