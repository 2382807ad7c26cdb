"""qstat -xml -j, with all that Son of Grid Engine prints of a job."""

from collections.abc import Iterable, Iterator
from functools import cache

from hpcvitals.model import Job


def _leaves(depth: int, prefix: str, **values: object) -> str:
    return "".join(f"{'  ' * depth}<{prefix}_{key}>{value}</{prefix}_{key}>\n" for key, value in values.items())


def _list(depth: int, tag: str, item: str, items: Iterable[str]) -> str:
    indent = "  " * depth
    inside = "".join(f"{indent}  <{item}>\n{text}{indent}  </{item}>\n" for text in items)
    return f"{indent}<{tag}>\n{inside}{indent}</{tag}>\n"


def _range(tag: str, item: str, last: int | None) -> str:
    return _list(3, tag, item, [_leaves(5, "RN", min=last, max=last, step=1)])


@cache
def _resource(name: str, value: str) -> str:
    rest = dict.fromkeys(("relop", "consumable", "dominant", "pj_doubleval", "pj_dominant", "requestable", "tagged"), 0)
    return _leaves(5, "CE", name=name, valtype=3, stringval=value, doubleval="7200.000000", **rest)


_VARIABLES = ("HOME", "LOGNAME", "PATH", "SHELL", "HOST", "WORKDIR")
_ENVIRONMENT = _list(
    3,
    "JB_env_list",
    "job_sublist",
    (_leaves(5, "VA", variable=f"__SGE_PREFIX__O_{name}", value="/home/someone") for name in _VARIABLES),
)
_ZEROS = (
    "deadline execution_time checkpoint_attr checkpoint_interval mail_options restart verify script_size "
    "verify_suitable_queues soft_wallclock_gmt hard_wallclock_gmt override_tickets version"
)
_BINDING = dict.fromkeys(("n", "socket_offset", "core_offset", "striding_step_size", "explicit"), 0)
_ENDING = (
    _leaves(3, "JB", reserve="false", priority=1024, **dict.fromkeys(_ZEROS.split(), 0))
    + _range("JB_ja_structure", "task_id_range", 1)
    + _list(3, "JB_binding", "element", [_leaves(5, "BN_parameter", **_BINDING)])
    + _leaves(3, "JB", type=0, ja_task_concurrency=0, nurg="0.000093")
)


def _task(job: Job) -> str:
    if not (job.started and job.cpu_time is not None):
        return ""
    usage = {"cpu": job.cpu_time.total_seconds(), "mem": 1, "io": 1, "iow": 0}
    usage |= dict.fromkeys(("vmem", "maxvmem"), job.memory_used or 0)
    figures = (_leaves(7, "UA", name=name, value=f"{value:.6f}") for name, value in usage.items())
    task = _leaves(5, "JAT", status=128, task_number=1) + _list(5, "JAT_scaled_usage_list", "scaled", figures)
    task += _leaves(5, "JAT", start_time=int(job.started.timestamp()), ntix="0.500000")
    return _list(3, "JB_ja_tasks", "ulong_sublist", [task])


def details(jobs: Iterable[tuple[Job, str, dict[str, str]]]) -> Iterator[str]:
    """Each job comes with its name and its resources."""
    yield "<?xml version='1.0'?>\n<detailed_job_info  xmlns:xsd=\"detailed_job_info.xsd\">\n  <djob_info>\n"
    for job, name, asked in jobs:
        assert job.submitted
        yield "    <element>\n" + _leaves(3, "JB", job_number=job.id, ar=0, exec_file=f"job_scripts/{job.id}")
        yield _leaves(3, "JB", submission_time=int(job.submitted.timestamp()), owner=job.user, uid=1001)
        yield _leaves(3, "JB", group=job.group, gid=1001, account="sge", merge_stderr="false", project=job.account)
        yield _list(3, "JB_mail_list", "element", [_leaves(5, "MR", user=job.user, host="head.cell.test")])
        yield _leaves(3, "JB", notify="false", job_name=name, jobshare=0)
        yield _list(3, "JB_hard_resource_list", "qstat_l_requests", (_resource(*pair) for pair in asked.items()))
        yield _ENVIRONMENT + _leaves(3, "JB", script_file="run.sh") + _task(job)
        yield "" if job.cpus == 1 else _leaves(3, "JB", pe="smp") + _range("JB_pe_range", "ranges", job.cpus)
        yield _ENDING + "    </element>\n"
    yield "  </djob_info>\n</detailed_job_info>\n"
