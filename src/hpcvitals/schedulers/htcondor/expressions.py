"""Evaluating ClassAd expressions, with HTCondor's own library."""

import math
import re
import warnings
from functools import cache, lru_cache
from typing import Any

NO_BINDINGS = (
    "the HTCondor Python bindings are not installed; `pip install htcondor` has them for Linux on x86-64 and ARM64"
)
Scalar = bool | int | float | str | None


def is_expression(value: object) -> bool:
    """As JSON output marks one."""
    return isinstance(value, str) and value.startswith("/Expr(") and value.endswith(")/")


def plain(value: Any) -> Scalar:
    """By exact type, since the library's Undefined and Error are kinds of int."""
    if type(value) is float and not math.isfinite(value):
        return None
    return value if type(value) in (bool, int, float, str) else None


@lru_cache(maxsize=4096)
def names_in(expression: str) -> frozenset[str]:
    return frozenset(re.findall(r"\b[a-z_]\w*", re.sub(r'"(?:[^"\\]|\\.)*"', "", expression).lower()))


@cache
def library() -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It asks for a configuration, which evaluation does not need.
            import classad2
    except ImportError:
        return None
    return classad2


@lru_cache(maxsize=65536)
def evaluate(name: str, ad: str) -> Scalar:
    """The attribute `name` of an ad that is given in ClassAd syntax. None if it has no value."""
    if (classad := library()) is None:
        return None
    try:
        return plain(classad.ClassAd(ad).eval(name))
    except Exception:  # The library raises many kinds, and a job's owner wrote the expression.
        return None
