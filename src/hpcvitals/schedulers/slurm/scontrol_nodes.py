"""`scontrol show node`, `show partition` and `show reservation` as text."""

import re
from datetime import timedelta

from hpcvitals.model import Node, Queue, Reservation
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.interface import Reading
from hpcvitals.schedulers.slurm.node_states import make_node
from hpcvitals.schedulers.slurm.policies import Partitions, Policy
from hpcvitals.schedulers.slurm.scontrol_records import Layout, pairs, read_records
from hpcvitals.schedulers.slurm.values import duration, given, gres, hosts, integer, memory, names, tres

NODES = Layout(
    opening=r"NodeName=\S",
    body=re.compile(r"\sState=\S"),
    full_body=re.compile(r"Boards=(?<=\sBoards=)\d+\s[\s\S]{0,1000}?(?<!\S)State=\S"),
    hallmark="CoresPerSocket=",
    closers=(("Boards=", "AveWatts="), ("CapWatts=", "ExtSensorsTemp=")),
    ending=re.compile(r"(?:(?:AveWatts|ExtSensorsTemp)=(?:\d+|n/[as])|@[^\]]+\]|=\(null\)|ReservationName=\S+)$"),
)
PARTITIONS = Layout(
    opening=r"PartitionName=\S",
    body=re.compile(r"\sState=\S"),
    full_body=re.compile(r"\sState=\S+ TotalCPUs="),
    hallmark="AllowGroups=",
    closers=(("SelectTypeParameters=", "MaxMemPer"),),
    ending=re.compile(r"(?:MaxMemPer\w+=UNLIMITED|billing=\d+(?:,\S+=\d+)*)$"),
)
RESERVATIONS = Layout(
    opening=r"ReservationName=\S",
    body=re.compile(r"\sNodes="),
    full_body=re.compile(r"\sNodes=\S* NodeCnt="),
    hallmark="Duration=",
    closers=(("NodeCnt=", "State="),),
    last_keys=(" MaxStartDelay=",),
    ending=re.compile(r"MaxStartDelay=(?:\(null\)|[\d-]+:\d\d:\d\d)$"),
)

_FREE_KEYS = ("Reason=", "Comment=", "Extra=")
_FREE_TEXT = re.compile(rf"\s(?:{'|'.join(_FREE_KEYS)})")
_LATER_KEYS = r"\s(?:Comment|Extra|InstanceId|InstanceType|ReservationName|TLSCertLastRenewal)=|\n[ \t]*+\n|\Z"
# Who and when follow a reason's first line, which may itself hold an older stamp.
_STAMPED_REASON = re.compile(
    rf"\sReason=((?:(?!{_LATER_KEYS}).)*) \[([^\s@\]]+(?:@[^\s@\]]+)?)@([^\]@]+)\]([\s\S]*?)(?={_LATER_KEYS})"
)
_BARE_REASON = re.compile(rf"\sReason=([\s\S]*?)(?={_LATER_KEYS})")
_SYSTEM = re.compile(r"OS=(?<=\sOS=)(\S+ [^\s=]+)")


def _node(record: str, clock: Clock) -> Node:
    free_text = _FREE_TEXT.search(record) if any(key in record for key in _FREE_KEYS) else None
    fields = pairs(record[: free_text.start()] if free_text else record)
    if "State" not in fields:  # Trimmed output may have its lines in any order.
        fields = pairs(record)
    get = fields.get
    reason = author = since = None
    if free_text and (stamped := _STAMPED_REASON.match(record, free_text.start())):
        reason, author, since = f"{stamped[1]} {stamped[4]}", stamped[2], clock.past(stamped[3])
    elif free_text and (bare := _BARE_REASON.match(record, free_text.start())):
        reason = bare[1]

    clock.past(given(get("SlurmdStartTime")))
    own, configured = gres(get("Gres")), tres(get("CfgTRES"))
    gpus = own.gpus or configured.gpus or (0 if "Gres" in fields else None)
    if given(get("GresUsed")):
        gpus_used: int | None = gres(get("GresUsed")).gpus
    else:  # TRES lists GPUs only if the site accounts for them.
        gpus_used = (tres(get("AllocTRES")).gpus or 0) if configured.gpus else 0 if gpus == 0 else None
    load, system = given(get("CPULoad")), _SYSTEM.search(record)
    return make_node(
        name=fields["NodeName"],
        state=fields["State"],
        reason=given(" ".join(reason.split())) if reason else None,
        reason_by=author,
        since=since,
        cpus=integer(get("CPUTot")),
        cpus_used=integer(get("CPUAlloc")),
        threads_per_core=integer(get("ThreadsPerCore")),
        load=float(load) if load else None,
        memory=memory(get("RealMemory")),
        memory_assigned=memory(get("AllocMem")),
        gpus=gpus,
        gpus_used=gpus_used,
        gpu_types=own.types,
        queues=names(get("Partitions")),
        features=names(get("ActiveFeatures") or get("AvailableFeatures")),
        system=system[1] if system else None,
        daemon_version=given(get("Version")),
        booted=clock.past(given(get("BootTime"))),
        last_busy=clock.past(given(get("LastBusyTime"))),
    )


def overtime(minutes: str | None) -> timedelta | None:
    """OverTimeLimit, of a partition or of the cluster."""
    if minutes in ("UNLIMITED", "INFINITE", "65535"):
        return timedelta(days=36500)
    return None if (count := integer(minutes)) is None else timedelta(minutes=count)


def _partition(record: str) -> tuple[Queue, Policy]:
    fields = pairs(record)
    sharing, _, jobs = fields.get("OverSubscribe", "NO").partition(":")
    queue = Queue(
        name=fields["PartitionName"],
        open=fields["State"].upper() == "UP",
        state=fields["State"].upper(),
        nodes=hosts(fields.get("Nodes")),
        min_nodes=integer(fields.get("MinNodes")),
        max_nodes=integer(fields.get("MaxNodes")),
        max_time=duration(fields.get("MaxTime")),
        overtime=overtime(fields.get("OverTimeLimit")),
        oversubscription=(integer(jobs) or 4) if sharing in ("YES", "FORCE") else 1,
    )
    return queue, Policy(
        default_time=duration(fields.get("DefaultTime")) or queue.max_time,
        whole_nodes=sharing == "EXCLUSIVE" or fields.get("Exclusive") == "NODE",
        preempt_mode=fields.get("PreemptMode"),
        tier=integer(fields.get("PriorityTier")) or 0,
    )


def _reservation(record: str, clock: Clock) -> Reservation:
    fields = pairs(record)
    name = re.search(r"ReservationName=(.*?)(?:\s\w+=|$)", record, re.MULTILINE)
    return Reservation(
        name=name[1].rstrip() if name else fields["ReservationName"],
        nodes=hosts(fields["Nodes"]),
        start=clock.time(given(fields.get("StartTime"))),
        end=clock.time(given(fields.get("EndTime"))),
        active=fields["State"] == "ACTIVE" if "State" in fields else None,
        maintenance="MAINT" in names(fields.get("Flags")),
    )


def read_nodes(text: str, clock: Clock) -> Reading:
    reading = Reading("nodes", trust=2)
    reading.nodes += read_records(text, NODES, reading, lambda record: _node(record, clock))
    return reading


def read_partitions(text: str, clock: Clock) -> Reading:
    reading = Partitions("queues", trust=2)
    for queue, policy in read_records(text, PARTITIONS, reading, _partition):
        reading.add(queue, policy)
    return reading


def read_reservations(text: str, clock: Clock) -> Reading:
    reading = Reading("reservations", trust=2)
    reading.reservations += read_records(text, RESERVATIONS, reading, lambda record: _reservation(record, clock))
    return reading
