"""qstat -j -xml.

It is scanned and not parsed. Releases print tags such as <> that are not XML, and name the items of one
list differently, while the leaves keep their names. A scan also expands no entity and loads nothing.
"""

import re
from html import unescape

from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.gridengine.records import Details, Listing, Task, one_record
from hpcvitals.schedulers.gridengine.values import free_text, job_number, moment, number, whole
from hpcvitals.schedulers.interface import Damaged, Reading

_LEAVES = (
    "JB_(?:owner|group|project|job_name|submission_time|execution_time|pe|ar|ja_task_concurrency)|"
    "CE_(?:name|stringval|consumable)|QR_name|JRE_job_number|RN_m(?:in|ax)|"
    "JAT_(?:status|task_number|start_time)|UA_(?:name|value)|QIM_message"
)
_LISTS = (
    "J(?:B|RS)_hard_(?:resource|queue)_list|JB_(?:jid_predecessor_list|ja_ad_predecessor_list|pe_range|ja_structure)|"
    "JAT_scaled_usage_list|PET_scaled_usage"
)
_TOKEN = re.compile(rf"<(?:({_LEAVES})>([^<]*)|(/?(?:{_LISTS}))>)")
_MESSAGE = re.compile(r"<(ULNG_value|ULNG|MES_message)>([^<]*)")
_MOST_MESSAGES = 20  # A job can have one for each host.


def _text(raw: str) -> str:
    return free_text(unescape(raw)) or ""


def _job(text: str, clock: Clock) -> Details:
    job, task = Details(), Task()
    inside = name = ""
    for tag, value, bracket in _TOKEN.findall(text):
        if bracket:
            inside = "" if bracket[0] == "/" else bracket
        elif tag.startswith("JB_"):
            job.fields[tag] = _text(value)
        elif tag in ("CE_name", "UA_name"):
            name = value
        elif tag == "UA_value":
            if inside and name in ("cpu", "maxvmem", "maxrss"):
                task.usage[name] = task.usage.get(name, 0) + (number(value) or 0)
        elif tag == "JAT_status":
            task = Task(whole(value) or 0)
        elif tag == "JAT_task_number":
            task = job.tasks[value] = Task(task.status)
        elif tag == "JAT_start_time":
            task.started = clock.past(moment(value))
        elif tag == "QIM_message":
            task.message = _text(value)
        elif tag == "CE_stringval" and inside:
            job.request.resources[name] = _text(value)
        elif tag == "CE_consumable" and inside and value not in ("0", "false"):
            job.consumable[name] = value
        elif tag == "QR_name" and inside:
            job.request.queues.append(value)
        elif tag == "JRE_job_number" and inside:
            job.request.waits_for.append(value)
        elif tag == "RN_min" and inside == "JB_pe_range":
            job.slots = job.slots or whole(value)
        elif tag == "RN_max" and inside == "JB_ja_structure":
            job.fields["last_task"] = value
    job.request.parallel = job.fields.get("JB_pe")
    job.submitted = clock.past(moment(job.fields.get("JB_submission_time")))
    job.begins = clock.time(moment(job.fields.get("JB_execution_time")))
    return job


def _add_messages(jobs: dict[str, Details], text: str) -> None:
    numbers = []
    for tag, value in _MESSAGE.findall(text):
        if tag != "MES_message":
            numbers.append(value)
            continue
        message = _text(value)
        for job in filter(None, map(jobs.get, numbers)):
            if len(job.messages) < _MOST_MESSAGES:
                job.messages.append(message)
        numbers = []


def read_xml(data: bytes, clock: Clock) -> list[Reading]:
    reading = Listing("job_details")
    text = data.decode(errors="replace")
    ends = [text.rfind(f"</{root}>") for root in ("detailed_job_info", "unknown_jobs")]
    # A loop over jobs leaves several documents in one file.
    if max(ends) < 0 or re.search(r"(?m)^\s*<(?!/)", text[max(ends) :]):
        raise Damaged("is cut off", "job_details")
    before, *jobs = text.split("<JB_job_number>")
    line = before.count("\n") + 1
    for job in jobs:
        with one_record(reading, line):
            reading.details[job_number(job[: job.find("<")])] = _job(job, clock)
        line += job.count("\n")
    _add_messages(reading.details, text.partition("<SME_message_list>")[2])
    return [reading]
