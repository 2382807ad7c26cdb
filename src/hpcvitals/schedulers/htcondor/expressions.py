"""Evaluating ClassAd expressions, with HTCondor's own library."""

import json
import math
import re
import warnings
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

NO_BINDINGS = (
    "the HTCondor Python bindings are not installed; `pip install htcondor` has them for Linux on x86-64 and ARM64"
)
Scalar = bool | int | float | str | None
EXPRESSION = "/Expr("
NOW = "time()"  # Among an expression's references.

_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_NAME = re.compile(r"\b[a-z_]\w*+(?!\s*\()")
_TIME = re.compile(r"\btime\(\s*\)", re.IGNORECASE)
_KEYWORDS = frozenset(("true", "false", "undefined", "error", "is", "isnt", "my", "target"))
# The library recurses without a limit, and evaluates an attribute anew each time that it is named.
_LONGEST, _DEEPEST, _MOST_STEPS = 8000, 200, 100_000


def is_expression(value: object) -> bool:
    """As JSON output marks one."""
    return isinstance(value, str) and value.startswith(EXPRESSION) and value.endswith(")/")


def plain(value: Any) -> Scalar:
    """By exact type, since the library's Undefined and Error are kinds of int."""
    if type(value) is float and not math.isfinite(value):
        return None
    return value if type(value) in (bool, int, float, str) else None


@lru_cache(maxsize=4096)
def references(expression: str) -> tuple[str, ...]:
    """The attributes that it names, each as often as it does."""
    text = _STRING.sub("", expression[: _LONGEST + 1]).lower()
    return *(name for name in _NAME.findall(text) if name not in _KEYWORDS), *([NOW] if _TIME.search(text) else [])


@cache
def library() -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It asks for a configuration, which evaluation does not need.
            import classad2
    except ImportError:
        return None
    return classad2


def _source(value: Scalar) -> str:
    if is_expression(value):
        return str(value)[len(EXPRESSION) : -2]
    return "undefined" if value is None else json.dumps(value, ensure_ascii=False)


@lru_cache(maxsize=1024)
def _is_too_complex(pairs: tuple[tuple[str, str], ...]) -> bool:
    expressions = dict(pairs)
    texts = [_STRING.sub("", text) for text in expressions.values() if len(text) <= _LONGEST]
    if len(texts) < len(expressions) or sum(map(len, texts)) > _LONGEST:
        return True
    depths = accumulate((char in "([{") - (char in ")]}") for text in texts for char in text)
    steps = math.prod(max(1, sum(name in expressions for name in references(text))) for text in texts)
    return max(depths, default=0) > _DEEPEST or steps > _MOST_STEPS


@lru_cache(maxsize=65536)
def evaluate(name: str, attributes: tuple[tuple[str, Scalar], ...]) -> Scalar:
    """The attribute `name`, given with all that it refers to. None if it has no value."""
    if (classad := library()) is None:
        return None
    if _is_too_complex(tuple((key, _source(value)) for key, value in attributes if is_expression(value))):
        raise ValueError(f"the expression for {name} is too long or too deeply nested")
    now = _source(dict(attributes).get(NOW))
    text = "; ".join(f"{key} = {_source(value)}" for key, value in attributes if key != NOW)
    try:
        return plain(classad.ClassAd(f"[{_TIME.sub(lambda _: now, text)}]").eval(name))
    except Exception:  # The library raises many kinds, and a job's owner wrote the expression.
        return None
