"""What we ask a live PBS."""

import math

from hpcvitals.capture.live import Questions
from hpcvitals.capture.recording import Command
from hpcvitals.inventory import Head

NO_LOG = "cannot be read"

# There is one file a day, so those written to within the window hold every job that ended in it.
_ACCOUNTING = f"""
home=${{1:-${{PBS_HOME:-$(sed -n 's/^PBS_HOME=//p' "${{PBS_CONF_FILE:-/etc/pbs.conf}}" 2>/dev/null)}}}}
folder=${{home:-/var/spool/pbs}}/server_priv/accounting
cd "$folder" 2>/dev/null && [ -r . ] || {{ echo "$folder {NO_LOG}" >&2; exit 1; }}
for day in $(find . -maxdepth 1 -name '2[0-9][0-9][0-9][0-9][0-9][0-9][0-9]' -mmin "-$2" | sort); do
    cat "$day" || exit
done
"""


def questions(head: Head) -> Questions:
    minutes = math.ceil(head.window.total_seconds() / 60)
    accounting = ("sh", "-c", _ACCOUNTING, "sh", str(head.options.get("pbs_home", "")), str(minutes))
    return Questions(
        [
            Command("services", ("qstat", "-Bf", "-F", "json")),
            Command("nodes", ("pbsnodes", "-av")),
            # With -w nothing wraps, and a newline in a value cannot imitate an attribute.
            Command("jobs", ("qstat", "-f", "-t", "-w")),
            Command("queues", ("qstat", "-Qf", "-F", "json")),
            Command("reservations", ("pbs_rstat", "-f")),
            Command("fairshare", ("pbsfs",)),
            Command("accounting", accounting, label="the accounting log", private=True),
        ]
    )
