"""The variables of scheduled runs."""

from collections.abc import Callable
from typing import Any

SCHEDULE: dict[str, Callable[[Any], Any]] = {}
