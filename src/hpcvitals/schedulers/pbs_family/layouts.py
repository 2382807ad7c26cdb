"""A long list repeats a few sequences of attributes. One pattern for each reads their records faster."""

import re
from collections import Counter
from collections.abc import Callable

Keys = tuple[str, ...]

_WORTH_COMPILING = 50  # Records.
_MOST_ALIKE = 6  # Layouts of one size, since each that does not fit costs a try.
_LONGEST = 300  # Attributes.

# What most jobs have and no reader looks at. Patterns step over these, which are nearly half of a record.
UNREAD = frozenset(
    (
        *("Checkpoint", "Error_Path", "Output_Path", "Join_Path", "Keep_Files", "Mail_Points", "Mail_Users"),
        *("Priority", "Rerunable", "Variable_List", "Submit_arguments", "submit_args", "server", "schedselect"),
        *("session_id", "jobdir", "hashname", "queue_rank", "eligible_time", "run_version", "exec_port"),
        *("fault_tolerant", "job_radix", "init_work_dir", "request_version", "Walltime.Remaining"),
        *("resources_used.cpupercent", "resources_used.ncpus", "resources_used.energy_used", "Resource_List.neednodes"),
    )
)


class Layouts:
    def __init__(self) -> None:
        self._known: dict[int, list[tuple[dict[str, str], re.Pattern[str]]]] = {}
        self._seen: Counter[Keys] = Counter()

    def read(self, body: str, size: int) -> dict[str, str] | None:
        """`size` is any count that records of one layout share."""
        for blank, pattern in self._known.get(size, ()):
            if match := pattern.fullmatch(body):
                said = blank.copy()  # Quicker than a new dictionary, which would grow several times.
                said.update(zip(blank, match.groups(), strict=False))
                return said
        return None

    def note(self, said: dict[str, str], size: int, describe: Callable[[], tuple[Keys, str]]) -> None:
        """Counts a record that was read the long way. `describe` gives the keys to read, and a pattern for them."""
        known = self._known.setdefault(size, [])
        if len(known) < _MOST_ALIKE and len(said) < _LONGEST:
            self._seen[layout := tuple(said)] += 1
            if self._seen[layout] == _WORTH_COMPILING:
                keys, pattern = describe()
                if len(set(keys)) == len(keys):
                    known.append((dict.fromkeys(keys, ""), re.compile(pattern)))
