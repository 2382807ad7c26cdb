"""Most jobs are like many others, so what follows from a few attributes is worked out once."""

from collections.abc import Callable, Mapping
from functools import lru_cache, wraps
from typing import TypeVar

_Result = TypeVar("_Result")
_Reader = Callable[[Mapping[str, str]], _Result]


def once_for_each(*keys: str) -> Callable[[_Reader[_Result]], _Reader[_Result]]:
    """Caches a function of a record's attributes by the values of `keys`. It is shown no others."""
    keys = tuple(dict.fromkeys(keys))

    def decorate(read: _Reader[_Result]) -> _Reader[_Result]:
        @lru_cache(maxsize=8192)
        def from_values(*given: str | None) -> _Result:
            return read({key: value for key, value in zip(keys, given, strict=True) if value is not None})

        @wraps(read)
        def cached(said: Mapping[str, str]) -> _Result:
            return from_values(*map(said.get, keys))

        return cached

    return decorate
