"""Reading and writing the small pieces of text that every layer meets."""

from hpcvitals.text.hostlist import expand, fold, natural_key
from hpcvitals.text.wording import count, duration, listing, printable, size

__all__ = ["count", "duration", "expand", "fold", "listing", "natural_key", "printable", "size"]
