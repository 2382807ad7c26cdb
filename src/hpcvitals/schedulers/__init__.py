"""One folder for each scheduler: what to ask it, and pure functions from its output to the model."""

from hpcvitals.errors import InputError
from hpcvitals.schedulers.gridengine import GRIDENGINE
from hpcvitals.schedulers.htcondor import HTCONDOR
from hpcvitals.schedulers.interface import Scheduler
from hpcvitals.schedulers.pbs import PBS
from hpcvitals.schedulers.slurm import SLURM
from hpcvitals.schedulers.torque import TORQUE

SCHEDULERS = {scheduler.name: scheduler for scheduler in (SLURM, PBS, TORQUE, GRIDENGINE, HTCONDOR)}
HEAD_VARIABLES = {name: read for scheduler in SCHEDULERS.values() for name, read in scheduler.variables.items()}


def scheduler_named(name: str) -> Scheduler:
    if name not in SCHEDULERS:
        raise InputError(f"this hpcvitals does not know the scheduler {name}; it knows {', '.join(SCHEDULERS)}")
    return SCHEDULERS[name]
