"""The pytest plugin. Load it from a conftest.py: `pytest_plugins = ["hpcvitals.plugin"]`."""

from hpcvitals.plugin.fixtures import (
    baseline_node,
    baseline_queue,
    cluster,
    expected_node,
    job,
    node,
    probe,
    queue,
    service,
    setting,
    user,
)
from hpcvitals.plugin.plain import pytest_addoption, pytest_configure

__all__ = [
    "baseline_node",
    "baseline_queue",
    "cluster",
    "expected_node",
    "job",
    "node",
    "probe",
    "pytest_addoption",
    "pytest_configure",
    "queue",
    "service",
    "setting",
    "user",
]
