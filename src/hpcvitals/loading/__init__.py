"""From the SOURCE options to clusters that are ready to be checked."""

from hpcvitals.loading.origin import Origin
from hpcvitals.loading.targets import Target, load

__all__ = ["Origin", "Target", "load"]
