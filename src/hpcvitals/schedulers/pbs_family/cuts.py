"""Whether text with no end mark is whole. Copying loses line breaks, and an editor adds one after a cut."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile

from hpcvitals.schedulers.lines import NO_CLOSING_LINE
from hpcvitals.schedulers.pbs_family import values

Attributes = Mapping[str, str]

CUT_OFF = "is cut off (if it is whole, end it with a blank line)"

# What each kind of record ends with, in one release or another.
_CLOSING = re.compile(
    r"[sS]ubmit_[hH]ost|project|init_work_dir|request_version|job_radix|fault_tolerant|total_runtime|start_count"
    r"|run_count|run_version|submit_args|x|(?:cpu|mem)set_string|req_information\..*|array_\w+"
    r"|ntype|mom_manager_port|gpus|dedicated_threads|sharing|license|in_multivnode_host|server_instance_id"
    r"|partition|pbs_version|max_job_sequence_id|net_counter|next_job_number|requestor|account|queue|Exit_status"
    r"|resource_assigned\.\w+"
)
_LAST = re.compile(r"[sS]ubmit_[hH]ost|project|mom_manager_port|gpus|sharing")
# A record with all of the first attributes is as a command printed it, and such a one goes on to one of the second.
_OWED = [
    ({"Checkpoint"}, re.compile(rf"(?!queue$)(?:{_CLOSING.pattern})")),
    ({"Mom", "pbs_version"}, re.compile(r"resources_assigned\.vmem|resv_enable|sharing")),
    ({"power_state"}, re.compile("mom_manager_port")),
    ({"mom_service_port"}, re.compile("mom_manager_port")),
    ({"total_sockets"}, re.compile("dedicated_threads")),
    ({"queue_type", "state_count"}, re.compile("started")),
    ({"server_state", "state_count"}, re.compile("pbs_version")),
]
_OF_THE_OPENING = ("job_state", "queue", "server", "Account_Name")
# What a whole record may lack though all the others have it.
_OPTIONAL = re.compile(
    r"\w+_time|etime|\w+_count|total_runtime|Walltime\.Remaining|[eE]xit_status|comment|note|gpus|gpu_status|jobs|status"
    r"|run_version|array\w*|estimated\..*|history_timestamp|req_information\..*|(?:cpu|mem)set_string|x|partition|license"
    r"|resources_\w+\..*|exec_\w+"
)
_WORDS = ("True", "False", "cluster", "PBS")
_SELF_EVIDENT = re.compile(r".*\d:\d\d:\d\d(?: \d{4})?|\d+[kmgtp]?b|True|False|\d{10}")
_UNFINISHED_TIME = re.compile(r"[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]\d [\d:]+(?: \d{1,3})?")
_DURATION = re.compile(r"\d+:\d\d:\d\d")
_INSTANTS = ("ctime", "qtime", "etime", "start", "end")
_OF_A_START = {"queue", "ctime", "qtime", "start", "exec_host", "Resource_List", "resource_assigned"}
_SIZE_WITH_HALF_A_UNIT = re.compile(r"\d+[kmgt]")


def _is_complete(key: str, value: str, peers: list[str]) -> bool:
    """`peers` are the other records' values for this key."""
    if not value:
        return key == "submit_args"  # It has been cut out.
    if value in peers:
        return True
    if _UNFINISHED_TIME.fullmatch(value):
        return False
    if _SELF_EVIDENT.fullmatch(value):
        return True
    if key.endswith("time") and key != "total_runtime":
        return False
    if any(peer.startswith(value) and peer != value for peer in (*peers, *_WORDS)):
        return False
    if peers and "=" in value:  # A list such as a node's status.
        end, ends = value.rpartition(",")[2], {peer.rpartition(",")[2] for peer in peers}
        if end not in ends and any(other.startswith(end) for other in ends):
            return False
        return value.count("=") >= min(peer.count("=") for peer in peers)
    return bool(_CLOSING.fullmatch(key)) or len(value) in map(len, peers)


def _lacks_its_end(last: Attributes, others: Sequence[Attributes]) -> bool:
    for marks, closing in _OWED:
        if marks <= last.keys() and not any(map(closing.fullmatch, last)):
            # Unless someone trimmed them all.
            return all(any(map(closing.fullmatch, other)) for other in others if marks <= other.keys())
    return False


def _stops_before_the_others(last: Attributes, key: str, others: Sequence[Attributes]) -> bool:
    alike = [other for other in others if other.get("job_state") == last.get("job_state")]
    if not alike:
        return key in _OF_THE_OPENING and any("Checkpoint" in other for other in others)
    if key in ("jobs", "status") and (peers := [other for other in alike if key in other]):
        return all(next(reversed(list(other))) not in (key, "note") for other in peers)
    model = list(next((other for other in alike if key in other), alike[-1]))
    unreached = takewhile(lambda name: name not in last, reversed(model))
    return any(not _OPTIONAL.fullmatch(name) and all(name in other for other in alike) for name in unreached)


def ends_whole(last: Attributes, others: Sequence[Attributes], line_ended: bool) -> bool:
    """By what the other records go on to say, and unless its line was ended, by its last value."""
    if not last:
        return False
    key, value = next(reversed(list(last.items())))
    if _lacks_its_end(last, others) or _stops_before_the_others(last, key, others):
        return False
    return line_ended or _is_complete(key, value, [other[key] for other in others if key in other])


def doubt(text: str) -> str | None:
    """A lone record that stops early has no others to be set against. Someone may have trimmed it, or cut it."""
    if len(text) > 1 << 20 or re.search(r"\n *\n", text[max(0, text.find(" = ")) :]):
        return None
    keys = re.findall(r"(?m)^[ \t]*+([\w.]+) = ", text)
    lone = keys.count("state") + keys.count("job_state") == 1
    return NO_CLOSING_LINE if lone and not any(map(_LAST.fullmatch, keys)) else None


def _value_stops_short(key: str, value: str, peers: list[str]) -> bool:
    """Only for what the server formats itself: a user's own request may be spelt in any way."""
    if not peers or value in peers:
        return False
    if not value:
        return all(peers) and not key.startswith("Resource_List.") and key != "account"
    if key.startswith("resources_used.") and all(peer.endswith("kb") for peer in peers):
        return value.isdecimal() or bool(_SIZE_WITH_HALF_A_UNIT.fullmatch(value))
    if key in _INSTANTS:
        return value != "0" and len(value) < min(len(peer) for peer in peers)
    return key.endswith(("time", "cput")) and all(map(_DURATION.fullmatch, peers)) and not _DURATION.fullmatch(value)


def event_stops_short(last_word: str, said: Attributes, others: Sequence[Attributes], ends_a_job: bool) -> bool:
    """An accounting record whose line is ended, beside the `others` of its kind.

    Nearly every whole log ends like this, so only what the server itself always writes is asked for.
    """
    key, is_pair, value = last_word.partition("=")
    if not is_pair and key and any(name.startswith(key) for other in others for name in other):
        return True
    if is_pair and _value_stops_short(key, value, [other[key] for other in others if key in other]):
        return True
    if not ends_a_job:
        return False
    if "Exit_status" not in said:
        return all("Exit_status" in other for other in others)
    owed = ("run_count", "resources_used.walltime") if key.startswith("resources_used.") else ("run_count",)
    alike = [other for other in others if key in other]
    return bool(alike) and any(name not in said and all(name in other for other in alike) for name in owed)


def start_stops_short(said: Attributes, others: Sequence[Attributes]) -> bool:
    """Whether the record of a job's start or rerun lacks something that the server wrote for all the `others`."""

    def kinds(record: Attributes) -> set[str]:
        return {name.partition(".")[0] for name in record}

    return bool(others) and bool(_OF_A_START.intersection(*map(kinds, others)) - kinds(said))


def hosts_fall_short(hosts: str, nodes: str, cpus: str) -> bool:
    """Whether a table's list of hosts has less than its NDS and TSK columns."""
    if hosts in ("", "--"):
        return False
    try:
        held = sum(values.exec_host(hosts).values()) if "/" in hosts else 0
    except ValueError:
        return True
    return (nodes.isdecimal() and hosts.count("+") + 1 < int(nodes[:9])) or (
        cpus.isdecimal() and 0 < held < int(cpus[:9])
    )


def cell_is_whole(cell: str, peers: Sequence[str]) -> bool:
    """The last cell of a table that has no final line break, beside the last cells of the other rows."""
    if cell in peers or cell == "--":
        return True
    if re.fullmatch(r"[\d:]+", cell):
        return bool(re.fullmatch(r"\d+(?::\d\d)+", cell)) and cell.count(":") >= max(
            (peer.count(":") for peer in peers), default=0
        )
    if "/" in cell:
        return all(re.search(r"/.*\d$", host) for host in cell.split("+"))
    return cell[-1] not in "+-" and not any(peer.startswith(cell) or "/" in peer for peer in peers)
