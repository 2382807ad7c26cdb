"""Sorting a probe's interleaved lines into its sections."""

from collections import defaultdict
from collections.abc import Iterator


class Sections:
    def __init__(self, stdout: str) -> None:
        lines: dict[str, list[str]] = defaultdict(list)
        for line in stdout.split("\n"):
            tag, _, text = line.partition("|")
            lines[tag].append(text)
        self._lines = dict(lines)
        self._asked = [tag.removesuffix(".asked") for tag in lines if tag.endswith(".asked")]

    def __contains__(self, tag: str) -> bool:
        return tag in self._lines

    def lines(self, tag: str) -> list[str]:
        return self._lines.get(tag, [])

    def first(self, tag: str) -> str:
        return self._lines[tag][0] if tag in self._lines else ""

    def text(self, tag: str) -> str:
        return "\n".join(self._lines[tag]) + "\n" if tag in self._lines else ""

    def exit_code(self, tag: str) -> int | None:
        """None for a section that did not end in time."""
        code = self.first(f"{tag}.exit")
        return int(code) if code.isdecimal() else None

    def asked(self, kind: str) -> Iterator[tuple[str, str]]:
        """The tag of each section of one kind, and what it was asked about."""
        return ((tag, self.first(f"{tag}.asked")) for tag in self._asked if tag.startswith(kind))
