"""Shares, hours and the window, as a sentence needs them."""

from datetime import timedelta

from hpcvitals.text.wording import duration


def percentage(part: float, whole: float = 1) -> str:
    """Never rounded to all or to none."""
    value = 100 * part / whole
    if 0 < value < 0.1:
        return "under 0.1%"
    return f"{min(value, 99.9):.1f}%" if 0 < value < 1 or 99 < value < 100 else f"{value:.0f}%"


def amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}" if value >= 0.01 else "under 0.01" if value else "0"


def the_last(window: timedelta) -> str:
    hours = window / timedelta(hours=1)
    return f"the last {f'{hours:g} h' if hours.is_integer() and hours < 72 else duration(window)}"
