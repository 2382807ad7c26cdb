"""A long list repeats a few sequences of attributes. One pattern for each reads their records faster."""

import re
from collections import Counter
from collections.abc import Callable

Keys = tuple[str, ...]

_WORTH_COMPILING = 50  # Records.
_MOST_ALIKE = 6  # Layouts of one size, since each that does not fit costs a try.
_LONGEST = 300  # Attributes.


class Layouts:
    def __init__(self) -> None:
        self._known: dict[int, list[tuple[Keys, re.Pattern[str]]]] = {}
        self._seen: Counter[Keys] = Counter()

    def read(self, body: str, size: int) -> dict[str, str] | None:
        """`size` is any count that records of one layout share."""
        for keys, pattern in self._known.get(size, ()):
            if match := pattern.fullmatch(body):
                return dict(zip(keys, match.groups(), strict=True))
        return None

    def note(self, said: dict[str, str], size: int, describe: Callable[[], tuple[Keys, str]]) -> None:
        """Counts a record that was read the long way. `describe` gives its keys, and a pattern to capture them."""
        known = self._known.setdefault(size, [])
        if len(known) < _MOST_ALIKE and len(said) < _LONGEST:
            self._seen[layout := tuple(said)] += 1
            if self._seen[layout] == _WORTH_COMPILING:
                keys, pattern = describe()
                known.append((keys, re.compile(pattern)))
