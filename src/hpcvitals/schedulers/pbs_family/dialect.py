"""Whose output a shared format is: each side has attributes that the other never prints."""

import re
from typing import Literal

Dialect = Literal["pbs", "torque"]

_ENOUGH = 1 << 18

_PBS_TEXT = re.compile(
    rb"^[ \t]+(?:Mom|pcpus|resv_enable|exec_vnode|schedselect|Resource_List\.(?:select|place)|Submit_arguments"
    rb"|Submit_Host|Exit_status|project|default_chunk\.\w+|pbs_license_m\w+|eligible_time\w*"
    rb"|resources_available\.(?:vnode|host)) = |^[ \t]+ntype = PBS|Exiting:\d+ Beg",
    re.MULTILINE,
)
_TORQUE_TEXT = re.compile(
    rb"^[ \t]+(?:np|mom_service_port|exec_port|submit_args|submit_host|exit_status|fault_tolerant|job_radix"
    rb"|start_time|start_count|Resource_List\.neednodes|Walltime\.Remaining|tcp_timeout|node_check_rate"
    rb"|next_job_number|net_counter) = |^[ \t]+ntype = (?:cluster|time-shared)|Exiting:\d+ Comp",
    re.MULTILINE,
)
_PBS_LOG = re.compile(rb" (?:exec_vnode|Resource_List\.select|project|run_count)=|;L;license;")
_TORQUE_LOG = re.compile(rb" (?:owner|Resource_List\.neednodes|total_execution_slots)=")
# Weaker signs, for an excerpt that has none of the above.
_PBS_HINT = re.compile(rb"job_state = [BFMUX]\b|\s(?:stime|run_count) = |exec_host ?= ?\S+\*\d")
_TORQUE_HINT = re.compile(
    rb"job_state = C\b|\s(?:comp_time|total_runtime|exec_gpus|unique_node_count|Resource_List\.(?:nodes|procs)) ?="
    rb"|exec_host ?= ?[^\s/]+/\d+(?:[-,]\d|\+)|\s(?:properties|status|note|power_state) = "
)
_PBS_ERROR = re.compile(rb"^pbs_rstat: |cannot connect to server.*(?:errno|error)=15010\)?\s*$", re.MULTILINE)
_TORQUE_ERROR = re.compile(rb"trqauthd| MSG=|(?:errno|error)=\d+\)? \(?[A-Z][a-z]|Unable to communicate with ")

_SIGNS = ((_PBS_TEXT, _TORQUE_TEXT), (_PBS_LOG, _TORQUE_LOG), (_PBS_HINT, _TORQUE_HINT), (_PBS_ERROR, _TORQUE_ERROR))


def dialect(data: bytes) -> Dialect | None:
    """For text that is in one of the shared formats, or an error message. None: it cannot be told."""
    sample = data[:_ENOUGH]
    for pbs, torque in _SIGNS:
        lead = len(pbs.findall(sample)) - len(torque.findall(sample))
        if lead:
            return "pbs" if lead > 0 else "torque"
    return None
