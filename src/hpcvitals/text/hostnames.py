"""Short and full host names."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable


def _short(name: str) -> str:
    return name if re.fullmatch(r"[\d.]+", name) else name.partition(".")[0].lower()


def name_matcher(names: Iterable[str]) -> Callable[[str], str]:
    """Maps a host to the one of `names` that it means, or to itself. n1 means n1.a, but n1.b does not."""
    by_short = defaultdict(list)
    for name in names:
        by_short[_short(name)].append(name)

    def match(host: str) -> str:
        candidates = by_short.get(_short(host), [])
        same = [name for name in candidates if name.lower() == host.lower()]
        found = same or [name for name in candidates if "." not in name or "." not in host]
        return found[0] if len(found) == 1 else host

    return match
