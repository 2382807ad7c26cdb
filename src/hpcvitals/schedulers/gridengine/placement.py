"""From the rows that listings print, for each slot or each queue instance, to one row for each job."""

from collections import Counter, defaultdict

from hpcvitals.schedulers.gridengine.records import Host, Place, Row


def _fold(tasks: list[str]) -> str:
    if len(tasks) > 1 and all(task.isdecimal() for task in tasks):
        first = int(tasks[0])
        if [int(task) for task in tasks] == list(range(first, first + len(tasks))):
            return f"{first}-{tasks[-1]}:1"
    return ",".join(tasks)


class Placer:
    def __init__(self) -> None:
        self._rows: dict[tuple[str, str | None], Row] = {}
        self._waiting_tasks: dict[tuple[str, str | None], list[str]] = defaultdict(list)
        self._masters: dict[tuple[str, str | None], Place] = {}

    def add(self, row: Row, place: Place | None, role: str | None = None) -> None:
        """`role` is MASTER or SLAVE in listings that have a row for each slot."""
        key = (row.number, row.tasks if place else row.state)
        first = self._rows.setdefault(key, row)
        if place is None:
            if row.tasks:
                self._waiting_tasks[key].append(row.tasks)
        elif role and role.upper() == "MASTER":
            self._masters[key] = place
            if first.places:
                first.places = {place: 0} | first.places
            else:
                first.places[place] = 0
        else:
            first.places[place] = first.places.get(place, 0) + (row.slots or 1)

    def rows(self, hosts: dict[str, Host]) -> list[Row]:
        for key, tasks in self._waiting_tasks.items():
            self._rows[key].tasks = _fold(tasks)
        unsure = []
        for key, place in self._masters.items():
            if (row := self._rows[key]).places[place]:
                unsure.append((row, place))
            else:
                row.places[place] = 1
        # A MASTER row beside SLAVE rows takes a slot only under job_is_first_task. The queue's count tells.
        counted: Counter[Place] = Counter()
        for row in self._rows.values() if unsure else ():
            counted.update(row.places)
        for row, (queue, host) in unsure:
            instance = hosts[host].instances.get(queue) if host in hosts else None
            if instance and (instance.used or 0) > counted[queue, host]:
                row.places[queue, host] += 1
                counted[queue, host] += 1
        for row in self._rows.values():
            if row.places:
                row.slots = sum(row.places.values())
        return list(self._rows.values())
