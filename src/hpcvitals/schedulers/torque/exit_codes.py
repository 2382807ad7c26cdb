"""Torque's own exit codes. From -8 down they mean something else on PBS."""

from hpcvitals.model import Outcome

OUTCOMES: dict[int, Outcome] = {
    -1: "start_failed",  # Before its files were set up.
    -2: "start_failed",  # After.
    -3: "start_failed",  # To be retried.
    -4: "node_failed",  # Aborted when pbs_mom started anew, as are the next two.
    -5: "node_failed",
    -6: "node_failed",
    -7: "start_failed",  # From a checkpoint.
    -8: "start_failed",  # The command could not be run.
    -9: "start_failed",  # Its output files could not be opened.
    -10: "out_of_memory",
    -11: "timeout",
    -12: "timeout",  # CPU time.
    -13: "start_failed",  # No cgroups.
    -14: "start_failed",  # The prologue failed.
}
