"""Patterns that pick the wanted lines out of `-long` ads."""

import re
from collections import Counter
from itertools import groupby
from sys import intern

_NAME = re.compile(r"(?m)^(\w+) = ", re.ASCII)
_LEAST_ADS, _MOST_NAMES = 100, 1000  # Outside these, a layout does not repay its compiling.


def _any_of(words: list[str], forks: int = 2) -> str:
    """A pattern that tests each letter once, where plain alternatives would try every word at every line.

    It ignores case. The first `forks` choices spell out both cases, since only exact letters are passed over quickly.
    """
    if len(words) == 1:
        return f"(?i:{words[0]})"
    groups = {first: [word[1:] for word in group] for first, group in groupby(sorted(words), lambda word: word[0])}
    if len(groups) == 1:
        return f"(?i:{words[0][0]}){_any_of(groups[words[0][0]], forks)}"
    rests = {first: _any_of(group, max(forks - 1, 0)) for first, group in groups.items()}
    if forks:
        rests = {first.upper(): rest for first, rest in rests.items()} | rests
    return f"(?{'' if forks else 'i'}:{'|'.join(first + rest for first, rest in rests.items())})"


def wanted_line(names: set[str]) -> re.Pattern[bytes]:
    words = [f"{name} = " for name in names]
    return re.compile(rf"\n({_any_of(words)}.*)".encode())


def usual_ad(sample: str, names: set[str]) -> tuple[re.Pattern[bytes], list[str]] | None:
    """A whole ad of the sample's attributes, sorted as newer tools print them, and the names of its groups.

    It knows which line comes next, and so is several times quicker than a search.
    """
    ads = [_NAME.findall(ad) for ad in sample.split("\n\n")[1:-1]]
    ads = [ad for ad in ads if ad and ad == sorted(ad, key=str.lower)]
    counts = Counter(name for ad in ads for name in set(ad))
    if len(ads) < _LEAST_ADS or len(counts) > _MOST_NAMES:
        return None
    spellings = Counter(map(str.lower, counts))
    pattern = ""
    for name in sorted(counts, key=str.lower):
        line = rf"{name} = (.++)\n" if name.lower() in names else rf"{name} = .*+\n"
        if spellings[name.lower()] > 1 and name.lower() in names:  # Twice in one ad is a sign of damage.
            line += rf"(?!(?i:{name}) = )"
        pattern += line if counts[name] > 0.9 * len(ads) else f"(?:{line}|)"
    wanted = [intern(name) for name in sorted(map(str.lower, counts)) if name in names]
    return re.compile(rf"{pattern}(?=\n)".encode()), wanted
