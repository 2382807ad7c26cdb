"""GPUs, from `nvidia-smi -q`, and InfiniBand ports, from sysfs."""

import re
from collections.abc import Iterator
from functools import lru_cache

from hpcvitals.model.probe import Gpu, GpuReport, Link
from hpcvitals.probes.sections import Sections

_GPU = re.compile(r"^GPU ([0-9A-Fa-f]+:[0-9A-Fa-f:.]+) *$", re.MULTILINE)
_LOST = re.compile(r"Unable to determine the device handle.*|.*GPU is lost.*")
_NOT_INSTALLED = 127
_NOT_PERMITTED = 4


def _values(block: str) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each value of an indented listing, with the headings that it stands under and its own name."""
    above: list[tuple[int, str]] = []
    for line in filter(str.strip, block.split("\n")):
        name, colon, value = line.partition(":")
        depth = len(name) - len(name.lstrip())
        while above and above[-1][0] >= depth:
            above.pop()
        above.append((depth, name.strip()))
        if colon:
            yield tuple(heading for _, heading in above), value.strip()


@lru_cache(maxsize=1024)
def _gpu(bus: str, block: str) -> Gpu:
    values = dict(_values(block))

    def flag(*names: tuple[str, str]) -> bool | None:
        said = [values[name] for name in names if values.get(name) in ("Yes", "No")]
        return "Yes" in said if said else None

    # Volatile counts are since the driver was loaded. The aggregate ones outlive a repair.
    counts = [
        int(value)
        for names, value in values.items()
        if names[:2] == ("ECC Errors", "Volatile")
        and ("Uncorrectable" in names[-1] or names[2:] == ("Double Bit", "Total"))
        and value.isdecimal()
    ]
    return Gpu(
        bus=bus,
        uncorrected_errors=sum(counts) if counts else None,
        remap_pending=flag(
            ("Remapped Rows", "Pending"), ("Retired Pages", "Pending Page Blacklist"), ("Retired Pages", "Pending")
        ),
        remap_failed=flag(("Remapped Rows", "Remapping Failure Occurred")),
    )


def _devices(listing: str, gpus: int) -> int:
    """A GPU that MIG has split counts as its parts, as the scheduler counts it."""
    parts = [len(re.findall(r"(?m)^ +MIG ", block)) for block in re.split(r"(?m)^GPU \d+:", listing)]
    return gpus + sum(number - 1 for number in parts if number)


def read_gpus(sections: Sections, confined: bool) -> GpuReport | None:
    """None where there is no nvidia-smi."""
    code, text = sections.exit_code("gpus"), sections.text("gpus")
    if "gpus.asked" not in sections or code == _NOT_INSTALLED:
        return None
    if code is None or sections.exit_code("gpu_list") is None:
        return GpuReport(problem="nvidia-smi hangs")
    _, *pieces = _GPU.split(text)
    gpus = tuple(_gpu(bus, block.rstrip()) for bus, block in zip(pieces[::2], pieces[1::2], strict=True))
    lost = _LOST.search(text) if "Unable" in text or "lost" in text else None
    problem = None
    if lost or (code and not gpus):
        said = lost[0] if lost else next(filter(str.strip, text.split("\n")), f"exit code {code}")
        problem = f"nvidia-smi says: {said.strip().partition('. ')[0][:200]}"
    limited = confined or code == _NOT_PERMITTED or "Insufficient Permissions" in (problem or "")
    return GpuReport(
        gpus=gpus, devices=_devices(sections.text("gpu_list"), len(gpus)), problem=problem, limited=limited
    )


@lru_cache(maxsize=1024)
def _link(line: str) -> Link:
    name, model, state, physical, rate = line.split(";")
    speed = re.match(r"(\d+(?:\.\d+)?) Gb/sec", rate)
    return Link(
        name=name,
        model=model,
        state=state.rpartition(": ")[2].lower(),
        physical_state=physical.rpartition(": ")[2].lower(),
        gbps=float(speed[1]) if speed else None,
    )


def read_links(sections: Sections) -> tuple[Link, ...] | None:
    return None if sections.exit_code("links") is None else tuple(map(_link, sections.lines("links")))
