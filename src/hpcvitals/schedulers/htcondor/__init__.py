"""HTCondor: live through its Python bindings, and saved `-json` and `-long` output."""

from hpcvitals.schedulers.htcondor import complete, excerpts, formats, questions, scrub
from hpcvitals.schedulers.interface import Scheduler

HTCONDOR = Scheduler(
    name="htcondor",
    title="HTCondor",
    program="condor_status",
    setup_variables=("CONDOR_CONFIG",),
    setup_files=("/etc/condor/condor_config",),
    questions=questions.questions,
    variables=questions.VARIABLES,
    recognises=formats.recognises,
    better_command=formats.better_command,
    openings=(rb'\[\n\{\n +"',),  # The long form has no mark of its own.
    recased=(rb'"\\?/(?:expr|EXPR)\(', rb'NAME\d* = "<NONE>"'),
    scrub=scrub.scrub,
    prints_nothing=True,
    read=formats.read,
    shrinks=formats.lists_slots,
    complete=complete.complete,
    excerpts=excerpts.excerpts,
    forgets_dead_nodes=True,
    remedies={
        "show_node": "condor_status {}",
        "list_node_jobs": "condor_status {} -af Name RemoteUser GlobalJobId",
        "drain_node": "printf '%s\\n' {} | xargs -n1 condor_drain -reason hpcvitals",
        "resume_node": "printf '%s\\n' {} | xargs -n1 condor_drain -cancel",
        # The tools take a job's schedd and its number apart.
        "show_job": "echo {} | tr '#' ' ' | xargs -n2 condor_q -better-analyze -name",
        "release_job": "echo {} | tr '#' ' ' | xargs -n2 condor_release -name",
        "show_statistics": "condor_status -submitters",
    },
    separator=" ",
    lacks=frozenset(
        {"job_details", "reservations", "exclusions", "config", "service.scheduling", "share.target"}
        | {"node.memory_used", "node.booted", "node.transition", "history.node_failed"}
    ),
)
