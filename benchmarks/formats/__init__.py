"""A generated cluster in each scheduler's real formats. Each module has a `FORMATS` of names and writers."""

import pkgutil
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from hpcvitals.model import Cluster

# Writes files into an empty folder, which is then given to --snapshot. A live format writes snapshot.zip.
Writer = Callable[[Cluster, Path], None]


def writers() -> dict[str, Writer]:
    modules = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return {name: writer for module in modules for name, writer in getattr(module, "FORMATS", {}).items()}
