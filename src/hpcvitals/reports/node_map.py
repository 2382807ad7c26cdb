"""The report's node map: its rows, and what each node's cell says."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from hpcvitals.reports.groups import shorten
from hpcvitals.results import ClusterView, NodeView
from hpcvitals.text import fold

_MOST_RACKS = 40
_MOST_CELLS = 30_000  # Past this, only the nodes that need a look are drawn.
_DOMAIN = re.compile(r"\.[\w.-]+")
_RACK_NAMES = [re.compile(pattern) for pattern in (r"(.*\D|)\d+\D*$", r"(\D*\d+)\D+\d", r"(\D*)")]


class Cell(NamedTuple):
    name: str
    state: str
    busy: bool
    worst: str | None  # The status of its worst finding, for a node that is up.
    title: str
    usage: str


class Rack(NamedTuple):
    title: str
    cells: list[Cell]
    left_out: int


def _short_name(name: str) -> str:
    """Without its domain, which on a map only takes room."""
    return name if "." not in name or name[:1].isdigit() else _DOMAIN.sub("", name, count=1)


def _cell(node: NodeView, name: str, worst: str | None) -> Cell:
    total, unit = (node.slots, "slots") if node.slots else (node.cpus, "CPUs")
    title = f"{node.name}: {node.state}"
    if node.reason:
        title += f" ({shorten(node.reason, 80)})"
    if node.cpus_used is not None and total:
        title += f", {node.cpus_used} of {total} {unit} in use"
    if node.load is not None:
        title += f", load {node.load}"
    if node.state != "up":
        return Cell(name, node.state, False, None, title, node.state)
    usage = f"{node.cpus_used}/{total or '?'} {unit}" if node.cpus_used else "idle" if node.cpus_used == 0 else "up"
    return Cell(name, "up", bool(node.cpus_used), worst, title + (f"; {worst}" if worst else ""), usage)


def _rows(cells: list[Cell]) -> list[list[Cell]]:
    """Nodes whose names start alike usually stand together."""
    most = min(_MOST_RACKS, max(3, len(cells) // 4))
    for pattern in _RACK_NAMES:
        rows = defaultdict(list)
        for cell in cells:
            rows[match[1] if (match := pattern.match(cell.name[:200])) else ""].append(cell)
            if len(rows) > most:
                break
        else:
            return list(rows.values())
    return [cells]


def _title(row: list[Cell]) -> str:
    return shorten(fold(cell.name for cell in row), 24) if len(row) <= 500 else f"{row[0].name[:18]} and on"


def racks(cluster: ClusterView, flagged: Mapping[str, str]) -> list[Rack]:
    cells = [_cell(n, _short_name(n.name), flagged.get(n.name)) for n in cluster.nodes or ()]
    rows, found = _rows(cells), []
    for row in rows:
        shown = row
        if len(cells) > _MOST_CELLS:
            shown = [cell for cell in row if cell.state != "up" or cell.worst][: _MOST_CELLS // len(rows)]
        found.append(Rack(_title(row), shown, len(row) - len(shown)))
    return found
