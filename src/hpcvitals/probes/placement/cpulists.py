"""The kernel's lists of CPUs, such as 0-3,64-67."""

from functools import lru_cache

from hpcvitals.model.placement import Cpus

_MOST = 65536


@lru_cache(maxsize=4096)
def read_cpus(text: str) -> Cpus:
    """Raises ValueError for a list that no kernel prints."""
    cpus: set[int] = set()
    for span in text.replace(",", " ").split():
        first, _, last = span.partition("-")
        if not 0 <= int(first) <= int(last or first) < _MOST:
            raise ValueError(f"{span} is not a range of CPUs")
        cpus.update(range(int(first), int(last or first) + 1))
    return frozenset(cpus)
