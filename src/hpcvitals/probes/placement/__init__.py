"""Processes, jobs and cores: what to run on a machine, and how to read its answer."""

from hpcvitals.probes.placement.reading import read_placement
from hpcvitals.probes.placement.sampling import script

__all__ = ["read_placement", "script"]
