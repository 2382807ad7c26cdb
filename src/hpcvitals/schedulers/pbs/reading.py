"""What the parsers keep for `complete`, beyond the model."""

from dataclasses import dataclass, field

from hpcvitals.schedulers.interface import Reading

SERVER = "pbs_server"


@dataclass
class PbsReading(Reading):
    attributes: dict[str, dict[str, str]] = field(default_factory=dict)  # By node, queue or job.
    # An empty document, which qstat prints both when there are no jobs and when it fails.
    doubtful: bool = False
    summed: bool = False  # Hosts, with their vnodes added up.
