"""What a check can say beyond `assert`."""

from typing import NoReturn


class Fault(AssertionError):
    __module__ = "builtins"  # So that pytest's one-line summary has room for the message.

    def __init__(self, message: str, cause: str | None, caused_by: tuple[str, str] | None) -> None:
        super().__init__(message)
        self.cause = cause
        self.caused_by = caused_by


class CannotTell(Exception):
    pass


def fail(message: str, *, cause: str | None = None, caused_by: tuple[str, str] | None = None) -> NoReturn:
    """Report a finding.

    `cause` is the message without this subject's own figures: findings of one check with the same
    cause share one line. `caused_by` is the (check id, subject) of the finding that this one follows
    from, and under which it is shown.
    """
    __tracebackhide__ = True
    raise Fault(message, cause, caused_by)


def unknown(message: str) -> NoReturn:
    """Say that data which should be there is missing. Unlike a skip, this keeps the run from passing."""
    __tracebackhide__ = True
    raise CannotTell(message)
