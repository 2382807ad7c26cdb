"""Where a site had a name before we did, the site keeps it."""

from hpcvitals.errors import InputError
from hpcvitals.files import bundled
from hpcvitals.plugin.catalogue import Check

# These ids were taken from the first release on. Any other was once free for a site's own check.
_ALWAYS_OURS = {
    *("service_down", "service_strained", "scheduling_paused", "queue_closed", "queue_degraded", "queue_starved"),
    *("node_down", "node_error", "node_drained", "node_stuck", "node_overcommitted", "node_overloaded"),
    *("node_unexplained_load", "node_underloaded", "node_memory_full", "node_missing", "node_unlisted"),
    *("node_resources", "node_odd_one_out", "job_never_starts", "job_held", "job_on_dead_node", "job_overrun"),
}
LATER_FIXTURES = {"probe", "baseline_node", "baseline_queue"}


def prevailing(first: Check, second: Check) -> Check:
    """Which of two checks with one id is run."""
    own = [check for check in (first, second) if check.path.parent != bundled("checks")]
    if len(own) != 1 or first.id in _ALWAYS_OURS:
        raise InputError(f"{first.path} and {second.path} both define the check {first.id}")
    return own[0]
