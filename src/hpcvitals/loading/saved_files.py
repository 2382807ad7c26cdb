"""Telling whose output each saved file is, and what is wrong with those that are nobody's."""

import re
from collections import Counter

from msgspec.structs import replace

from hpcvitals.capture.recording import Output, Recording
from hpcvitals.capture.saved import Opened
from hpcvitals.errors import InputError
from hpcvitals.loading.seams import opens_in_other_case, split_outputs
from hpcvitals.schedulers import SCHEDULERS
from hpcvitals.schedulers.interface import Match

_LISTS = {
    "nodes": ("scontrol show node", "pbsnodes", "qhost", "condor_status"),
    "jobs": ("scontrol show job", "qstat -f", "qstat -xml -f", "condor_q"),
}


def _has_one_case(data: bytes) -> bool:
    return data.islower() or data.isupper()


def _is_recased(data: bytes) -> bool:
    signs = (sign for scheduler in SCHEDULERS.values() for sign in scheduler.recased)
    return _has_one_case(data) and any(re.search(sign, data) for sign in signs)


def _damage(data: bytes) -> str | None:
    """What is wrong with a file that no scheduler recognises, if it was meant to be output."""
    if _is_recased(data) or (_has_one_case(data) and opens_in_other_case(data)):
        return f"was turned into {'lower' if data.islower() else 'upper'} case; save the output again as it was printed"
    if data.lstrip()[:1] == b"{" and data.count(b"{") > data.count(b"}"):
        return "is cut off"
    if error := re.match(rb"\s*(?:[\w/-]+: )+(?:error|fatal|command not found|Permission denied)\b.*", data[:300]):
        return f"holds an error message: {error[0].strip().decode(errors='replace')}"
    return None


def _better_command(data: bytes) -> str | None:
    return next(filter(None, (scheduler.better_command(data) for scheduler in SCHEDULERS.values())), None)


def _refusal(file: Output) -> str:
    if not file.stdout.strip():
        return f"{file.label} is empty"
    if damage := _damage(file.stdout):
        return f"{file.label} {damage}"
    if command := _better_command(file.stdout):
        return f"{file.label} lacks its header, or its columns tell too little; save the output of `{command}` instead"
    return f"{file.label} is not scheduler output that hpcvitals recognises"


def _unusable_table(file: Output) -> tuple[str, str] | None:
    """Someone saved it to be judged, so without a better list of its kind the run must not pass."""
    if (command := _better_command(file.stdout)) and not re.search(rb"(?m)^\w+=", file.stdout[:4096]):  # Not settings.
        for source, commands in _LISTS.items():
            if command.startswith(commands):
                return source, _refusal(file)
    return None


def _matches(data: bytes) -> dict[str, Match]:
    return {} if _is_recased(data) else {name: scheduler.recognises(data) for name, scheduler in SCHEDULERS.items()}


def _owners(files: list[Output], preferred: list[str]) -> list[str | None]:
    """Each file's scheduler. Where several would take it, the other files decide, then the inventory."""
    matches = [_matches(file.stdout) for file in files]
    votes = Counter(name for found in matches for name, match in found.items() if match is Match.SURE)
    owners = []
    for found in matches:
        takers = [name for name, match in found.items() if match]
        owners.append(max(takers, key=lambda name: (found[name], votes[name], name in preferred), default=None))
    return owners


def sort_saved_files(opened: Opened, preferred: list[str]) -> list[Recording]:
    """One recording for each scheduler. Files that are named must all be usable; a folder may hold other things."""
    outputs: dict[str, list[Output]] = {}
    others = []
    saved = [part for file in opened.files for part in split_outputs(file)]
    for file, owner in zip(saved, _owners(saved, preferred), strict=True):
        if owner:
            outputs.setdefault(owner, []).append(replace(file, stdout=SCHEDULERS[owner].scrub(file.stdout)))
        elif file.required:
            raise InputError(_refusal(file))
        else:
            others.append(file)
    if not outputs and not opened.recordings:
        raise InputError("there is no scheduler output to read" + (f": {_refusal(others[0])}" if others else ""))
    # An empty file is accounted for if the command's error message was saved beside it.
    explained = {re.sub(r"\.(std)?err$", "", file.label) for files in outputs.values() for file in files}
    empty = [f.label for f in others if not f.stdout.strip() and not f.label.endswith("err")]
    empty = [label for label in empty if label not in explained]
    ignored = [file.label for file in others if file.stdout.strip()]
    damaged = [f"{file.label} {damage}" for file in others if (damage := _damage(file.stdout))]
    return [
        Recording(
            scheduler=name,
            outputs=files,
            file_time=opened.file_time,
            ignored_files=tuple(ignored),
            damaged_files=tuple(damaged),
            empty_files=tuple(empty),
            unusable_tables=tuple(filter(None, map(_unusable_table, others))),
        )
        for name, files in outputs.items()
    ]
