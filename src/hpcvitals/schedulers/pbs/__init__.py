"""OpenPBS and PBS Professional."""

from hpcvitals.inventory.variables import word
from hpcvitals.schedulers.interface import Scheduler
from hpcvitals.schedulers.pbs import complete, excerpts, formats, questions
from hpcvitals.schedulers.pbs_family.openings import OPENINGS, RECASED

PBS = Scheduler(
    name="pbs",
    title="PBS",
    program="pbs_rstat",  # Torque has qstat and pbsnodes too.
    setup_variables=("PBS_CONF_FILE", "PBS_SERVER"),
    setup_files=("/etc/pbs.conf",),
    questions=questions.questions,
    variables={"pbs_home": word},
    recognises=formats.recognises,
    better_command=formats.better_command,
    openings=OPENINGS,
    recased=(*RECASED, rb'"pbs_server":[^{]{0,300}"(?:jobs|queue|server)"\s*:|"mom"\s*:|"PBS_SERVER"'),
    scrub=formats.scrub,
    prints_nothing=True,
    read=formats.read,
    complete=complete.complete,
    lacks=frozenset({"job_details", "statistics", "service.strain", "node.load", "node.memory_used", "node.booted"}),
    excerpts=excerpts.excerpts,
    separator=" ",
    remedies={
        "show_node": "pbsnodes -v {}",
        "drain_node": "pbsnodes -o -C hpcvitals {}",
        "resume_node": "pbsnodes -r {}",
        "list_node_jobs": "pbsnodes -v -Sj {}",
        "open_queue": "qenable {} && qstart {}",
        "list_queue_outages": "pbsnodes -l",
        "list_queue_waits": "qstat -i -s {}",
        "show_job": "qstat -f {}",
        "release_job": "qrls -h uos {}",
    },
)
