"""`pbsnodes -aSj`, which gives free and total amounts, and cuts what is too long without a sign."""

import re

from hpcvitals.model import Node
from hpcvitals.schedulers.interface import Damaged
from hpcvitals.schedulers.pbs.nodes import state_of
from hpcvitals.schedulers.pbs.reading import PbsReading
from hpcvitals.schedulers.pbs_family import values
from hpcvitals.schedulers.pbs_family.node_states import flags_of

_HEADING = r"^vnode +state +njobs +run +susp +f/t +f/t +f/t +f/t +jobs[ \t]*\n(-+) [- ]+\n"
SIGN = re.compile(_HEADING.encode(), re.MULTILINE)

_ROW = re.compile(r"(\S+) +(\S+) +(\d+) +\d+ +\d+ +(\S+(?: b/\S+)?(?: b)?) +(\S+/\S*) +\S+/\S* +(\S+/\S*) +(\S+)\s*")
_ROUNDED = re.compile(r"(-?\d+)([kmgt]b)/(\d+)([kmgt]b)")
_PRECISE_ENOUGH = 32  # `1tb` may be 1.4, which would pass for missing memory.
_DETAIL = "`pbsnodes -aSj` has only each node's first state, and no comments or queues; save `pbsnodes -av` instead"


def cuts_names(data: bytes) -> bool:
    """A name that fills its column may be the start of several nodes' names."""
    heading = SIGN.search(data)
    return bool(heading and re.search(rb"^\S{%d} +\S+ +\d+ " % len(heading[1]), data[heading.end() :], re.MULTILINE))


def _total_and_used(cell: str) -> tuple[int | None, int | None]:
    free, total = map(values.number, cell.split("/", 1))
    if free is None or total is None or free > total:  # `1024/10` is what is left of `1024/1024`.
        return None, None
    return total, total - free


def _memory(cell: str) -> tuple[int | None, int | None]:
    if not (match := _ROUNDED.fullmatch(cell)) or int(match[3]) < _PRECISE_ENOUGH:
        return None, None
    total, free = values.size(match[3] + match[4]) or 0, values.size(match[1].lstrip("-") + match[2]) or 0
    return total, total + free if match[1].startswith("-") else max(0, total - free)


def _node(line: str) -> Node:
    if not (row := _ROW.fullmatch(line)):
        raise ValueError("not a row of the table")
    name, states, jobs, memory, cpus, gpus, _ = row.groups()
    flags = flags_of(states)
    (cpus, cpus_used), (gpus, gpus_used) = _total_and_used(cpus), _total_and_used(gpus)
    memory, memory_assigned = _memory(memory)
    return Node(
        name=name,
        host=name.partition("[")[0] if "[" in name else None,
        state=state_of(set(flags), jobs != "0"),
        flags=flags,
        reserved="resv-exclusive" in flags,
        cpus=cpus,
        cpus_used=cpus_used,
        memory=memory,
        memory_assigned=memory_assigned,
        gpus=gpus,
        gpus_used=gpus_used,
    )


def read_node_table(text: str) -> PbsReading:
    if not (heading := re.search(_HEADING, text, re.MULTILINE)):
        raise Damaged("has no heading", "nodes")
    if cuts_names(text.encode()):
        raise Damaged("cuts the nodes' names; save the output of `pbsnodes -av` instead", "nodes")
    lines = text[heading.end() :].split("\n")
    final = _ROW.fullmatch(lines[-1])
    if not "".join(lines).strip() or (lines[-1].strip() and not (final and _lists_all(final[7], int(final[3])))):
        raise Damaged("is cut off", "nodes")
    reading = PbsReading("nodes", detail=_DETAIL, trust=0, summed=True)
    for at, line in enumerate(lines, text.count("\n", 0, heading.end()) + 1):
        try:
            reading.nodes += [_node(line)] if line.strip() else []
        except ValueError as error:
            reading.unreadable.append(f"line {at}: {error}")
    return reading


def _lists_all(jobs: str, count: int) -> bool:
    return jobs == "--" if not count else len([job for job in jobs.split(",") if job]) >= count
