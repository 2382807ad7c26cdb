"""Who used the cluster, and how well."""

from msgspec import Struct


class Hours(Struct, kw_only=True):
    """The CPU-hours that ended jobs held."""

    name: str
    jobs: int
    used: float
    wasted: float
    unjudged: float  # Of GPU jobs, and of those without a whole CPU time.
    rest: bool = False  # All the users who have no row of their own.

    @property
    def total(self) -> float:
        return self.used + self.wasted + self.unjudged


class Failures(Struct, kw_only=True):
    cause: str
    jobs: int
    mostly: str | None = None  # The user who has over half of them.
    mostly_on: str | None = None  # The node that has, where they are of several users.


class Waits(Struct, kw_only=True):
    """The jobs whose wait falls in one span."""

    span: str
    started: int
    waiting: int


class Fairshare(Struct, kw_only=True):
    name: str
    usage: float
    target: float | None


class UsageView(Struct, kw_only=True):
    window: str = ""  # Such as "the last 24 h".
    ended: int = 0  # Jobs, if it is told how they ended.
    hours: list[Hours] = []
    failures: list[Failures] = []
    waits: list[Waits] = []
    median_wait: str | None = None
    fairshare_of: str = "user"
    fairshare: list[Fairshare] = []
