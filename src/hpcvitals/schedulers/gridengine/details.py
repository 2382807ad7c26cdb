"""qstat -j -xml.

It is scanned and not parsed. Releases print tags such as <> that are not XML, and name the items of one
list differently, while the leaves keep their names. A scan also expands no entity and loads nothing.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.cores import shared_out
from hpcvitals.schedulers.gridengine.markup import pieces, text_of
from hpcvitals.schedulers.gridengine.records import Details, Listing, Request, Task
from hpcvitals.schedulers.gridengine.values import job_number, moment, number, whole
from hpcvitals.schedulers.interface import Damaged, Reading
from hpcvitals.schedulers.lines import Lines

_LEAVES = "job_number|owner|group|project|job_name|submission_time|execution_time|pe|ar|ja_task_concurrency|type"
_LISTS = frozenset(
    f"{name}_list" for name in ("hard_resource", "hard_queue", "request_set", "jid_predecessor", "ja_ad_predecessor")
) | {"pe_range", "ja_structure"}
_FIELD = re.compile(f"<JB_({_LEAVES}|{'|'.join(sorted(_LISTS))})>([^<]*)")
_JOB = re.compile(rb"<JB_job_number>")
_ENTRY = re.compile(r"<CE_(name|stringval|consumable)>([^<]*)")
_TASK_TOKEN = re.compile(
    r"<(JAT_status|JAT_task_number|JAT_start_time|QIM_message|JAT_scaled_usage_list|PET_scaled_usage)>([^<]*)"
)
_USAGE = re.compile(r"<UA_name>(cpu|maxvmem|maxrss)</UA_name>\s*<UA_value>([^<]*)")
_MESSAGE = re.compile(rb"<(ULNG_value|ULNG|MES_message)>([^<]*)")
_COUNTING = {"false": "0", "true": "1"}
_MOST_MESSAGES = 20  # A job can have one for each host.
_INTERACTIVE = 2 | 4 | 8 | 16  # JB_type: qsh, qlogin, and qrsh with or without a command.


def _inside(text: str, tag: str) -> str:
    start = text.find(f"<{tag}>")
    return "" if start < 0 else text[start : text.find(f"</{tag}>", start)]


@lru_cache(maxsize=4096)
def _leaves(text: str, tag: str) -> tuple[str, ...]:
    return tuple(map(text_of, re.findall(f"<{tag}>([^<]*)", text)))


@lru_cache(maxsize=4096)
def _request(resources: str, queues: str, parallel: str | None, predecessors: str) -> Request:
    asked, counting, name = {}, {}, ""
    for tag, value in _ENTRY.findall(resources):
        if tag == "name":
            name = value
        elif tag == "stringval":
            asked[name] = text_of(value)
        else:
            counting[name] = _COUNTING.get(value, value)
    waits_for = _leaves(predecessors, "JRE_job_number")
    return Request(tuple(asked.items()), _leaves(queues, "QR_name"), parallel, waits_for, tuple(counting.items()))


def _tasks(text: str, clock: Clock) -> dict[str, Task]:
    tasks, task, at = {}, Task(), 0
    while token := _TASK_TOKEN.search(text, at):
        (tag, value), at = token.groups(), token.end()
        if "usage" in tag:
            end = len(text) if (end := text.find(f"</{tag}>", at)) < 0 else end
            task.has_parts |= tag == "PET_scaled_usage"
            for name, amount in _USAGE.findall(text, at, end):
                task.usage[name] = task.usage.get(name, 0) + (number(amount) or 0)
            at = end
        elif tag == "JAT_status":
            task = Task(whole(value) or 0)
        elif tag == "JAT_task_number":
            task = tasks[value] = Task(task.status)
        elif tag == "JAT_start_time":
            task.started = clock.past(moment(value))
        else:
            task.message = text_of(value)
    return tasks


def _fields(text: str) -> dict[str, str]:
    """Its leaves, and for each list that it has, all that is inside."""
    fields = dict(_FIELD.findall(text))
    for name in _LISTS.intersection(fields):
        fields[name] = _inside(text, f"JB_{name}")
    return fields


_common_fields = lru_cache(maxsize=4096)(_fields)


def _job(text: str, clock: Clock) -> tuple[str, Details]:
    text, _, tasks = text.partition("<JB_ja_tasks>")
    tasks, _, ending = tasks.partition("</JB_ja_tasks>")
    # The second half of a record is the same in many jobs.
    own, _, common = (text + ending).partition("<JB_script_file>")
    get = (_fields(own) | _common_fields(common)).get
    resources, queues = get("hard_resource_list", ""), get("hard_queue_list", "")
    if request_sets := get("request_set_list"):  # Open Cluster Scheduler's.
        resources, queues = (_inside(request_sets, f"JRS_hard_{kind}_list") for kind in ("resource", "queue"))
    predecessors = get("jid_predecessor_list", "") + get("ja_ad_predecessor_list", "")
    least = _leaves(get("pe_range", ""), "RN_min")
    return job_number(get("job_number")), Details(
        name=text_of(get("job_name", "")) or None,
        user=get("owner"),
        group=get("group"),
        project=get("project") or None,
        reservation=None if get("ar", "0") == "0" else get("ar"),
        array=_leaves(get("ja_structure", ""), "RN_max") not in ((), ("1",)),
        throttled=get("ja_task_concurrency", "0") != "0",
        interactive=bool((whole(get("type")) or 0) & _INTERACTIVE),
        request=_request(resources, queues, get("pe"), predecessors),
        tasks=_tasks(tasks, clock) if tasks else {},
        slots=whole(least[0]) if least else None,
        submitted=clock.past(moment(get("submission_time"))),
        begins=clock.time(moment(get("execution_time"))),
    )


def _add_messages(jobs: dict[str, Details], data: bytes, start: int) -> None:
    numbers = []
    for tag, value in _MESSAGE.findall(data, start):
        if tag != b"MES_message":
            numbers.append(value.decode(errors="replace"))
            continue
        message = text_of(value.decode(errors="replace"))
        for job in filter(None, map(jobs.get, numbers)):
            if len(job.messages) < _MOST_MESSAGES:
                job.messages += (message,)
        numbers = []


def read_xml(data: bytes, clock: Clock) -> list[Reading]:
    reading, lines = Listing("job_details"), Lines(data)
    ending = max(data.rfind(root, -65536) for root in (b"</detailed_job_info>", b"</unknown_jobs>"))
    # A loop over jobs leaves several documents in one file.
    if ending < 0 or re.search(rb"(?m)^[ \t]*<(?!/)", data[ending:]):
        raise Damaged("is cut off", "job_details")
    messages = data.find(b"<SME_message_list>")

    def jobs(spans: Sequence[tuple[int, int]]) -> list[tuple[str, Details] | str]:
        found: list[tuple[str, Details] | str] = []
        for start, end in spans:
            try:
                found.append(_job(data[start:end].decode(errors="replace"), clock))
            except ValueError as error:
                found.append(f"line {lines.at(start)}: {error}")
        return found

    for job in shared_out(jobs, list(pieces(data, _JOB)), len(data), clock):
        if isinstance(job, str):
            reading.unreadable.append(job)
        else:
            reading.details[job[0]] = job[1]
    if messages >= 0:
        _add_messages(reading.details, data, messages)
    return [reading]
