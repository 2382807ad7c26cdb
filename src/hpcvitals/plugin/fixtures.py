"""The fixtures that a check can ask for."""

from collections.abc import Callable
from typing import Any, cast

import pytest

from hpcvitals.model import Cluster, ExpectedNode, Job, Node, Probe, Queue, Service, User
from hpcvitals.plugin.batches import Batch
from hpcvitals.plugin.catalogue import SUBJECTS
from hpcvitals.verdicts import CannotTell

BATCH = "hpcvitals_batch"  # The parameter that every check's items have.


def _subject(batch: Batch, kind: str) -> Any:
    if batch.check.subject != kind:
        raise CannotTell(f"a check has one subject, and this one asks for both {batch.check.subject} and {kind}")
    return batch.subjects[0]  # In the sweep, each in turn takes this one's place.


@pytest.fixture
def cluster(hpcvitals_batch: Batch) -> Cluster:
    """The whole cluster: as the subject, or beside another subject."""
    return hpcvitals_batch.cluster


@pytest.fixture
def service(hpcvitals_batch: Batch) -> Service:
    """Each controller, backup and accounting database."""
    return cast(Service, _subject(hpcvitals_batch, "service"))


@pytest.fixture
def queue(hpcvitals_batch: Batch) -> Queue:
    """Each queue or partition."""
    return cast(Queue, _subject(hpcvitals_batch, "queue"))


@pytest.fixture
def node(hpcvitals_batch: Batch) -> Node:
    """Each node that the scheduler knows."""
    return cast(Node, _subject(hpcvitals_batch, "node"))


@pytest.fixture
def expected_node(hpcvitals_batch: Batch) -> ExpectedNode:
    """Each node that the inventory lists."""
    return cast(ExpectedNode, _subject(hpcvitals_batch, "expected_node"))


@pytest.fixture
def baseline_node(hpcvitals_batch: Batch) -> Node:
    """Each node as it was in the baseline."""
    return cast(Node, _subject(hpcvitals_batch, "baseline_node"))


@pytest.fixture
def baseline_queue(hpcvitals_batch: Batch) -> Queue:
    """Each queue as it was in the baseline."""
    return cast(Queue, _subject(hpcvitals_batch, "baseline_queue"))


@pytest.fixture
def probe(hpcvitals_batch: Batch) -> Probe:
    """Each machine that was probed, login nodes too."""
    return cast(Probe, _subject(hpcvitals_batch, "probe"))


@pytest.fixture
def job(hpcvitals_batch: Batch) -> Job:
    """Each job that has not ended."""
    return cast(Job, _subject(hpcvitals_batch, "job"))


@pytest.fixture
def user(hpcvitals_batch: Batch) -> User:
    """Each user with jobs."""
    return cast(User, _subject(hpcvitals_batch, "user"))


@pytest.fixture
def setting(hpcvitals_batch: Batch) -> Callable[..., Any]:
    """Another check's setting: `setting("node_overloaded.ratio", node)`."""
    return hpcvitals_batch.setting


OURS = {BATCH, "setting", *SUBJECTS}
