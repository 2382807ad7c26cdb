"""What the parsers keep for `complete`, beyond the model."""

from dataclasses import dataclass, field

from msgspec import Struct

from hpcvitals.schedulers.interface import Reading
from hpcvitals.schedulers.pbs_family.values import Held

SERVER = "pbs_server"


class Holding(Struct, frozen=True, gc=False):
    """What a job that has begun was given."""

    vnodes: dict[str, Held]
    released: str | None  # What suspension gives back, where the site has narrowed that.


@dataclass
class PbsReading(Reading):
    attributes: dict[str, dict[str, str]] = field(default_factory=dict)  # By node or queue.
    holdings: dict[str, Holding] = field(default_factory=dict)  # By job.
    # An empty document, which qstat prints both when there are no jobs and when it fails.
    doubtful: bool = False
    summed: bool = False  # Hosts, with their vnodes added up.
