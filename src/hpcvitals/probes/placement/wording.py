"""The sentences that findings and drawings share."""

from hpcvitals.probes.placement.cpulists import named_cpus
from hpcvitals.probes.placement.crowding import Crowding
from hpcvitals.text import count


def crowded(crowding: Crowding, cores: int | None, where: str = "") -> str:
    bound = f"{crowding.threads} busy threads bound to {count(crowding.cores, 'core')} ({named_cpus(crowding.cpus)})"
    return (
        f"{bound}{where}, while {crowding.unused} of its {cores} cores {'are' if crowding.unused > 1 else 'is'} unused"
    )
