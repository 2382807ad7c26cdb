"""What we ask a live Torque, its Maui or Moab, and the files on its head."""

import math
from datetime import timedelta

from hpcvitals.capture.live import Questions
from hpcvitals.capture.recording import Command
from hpcvitals.inventory import Head
from hpcvitals.inventory.variables import Readers, whole_number, word

LACKING = 66  # EX_NOINPUT: how our own scripts say that the site has no such file for us.
MAUI_CONFIG = "maui_config"

_HOMES = ("/var/spool/torque", "/var/lib/torque")
_CONFIGS = ("/usr/local/maui/maui.cfg", "/var/spool/maui/maui.cfg", "/opt/maui/maui.cfg", "/opt/moab/etc/moab.cfg")

# Its arguments are a number of days, and folders to try. Of a day's rolled files, the highest is the oldest.
_LOGS = f"""days=$1; shift
for folder; do [ -d "$folder" ] && break; done
[ -r "$folder" ] && cd "$folder" 2>/dev/null || {{ echo "no readable folder" >&2; exit {LACKING}; }}
found=
while [ "$days" -gt 0 ]; do
  days=$((days - 1))
  day=$(date -d "12:00 $days days ago" +%Y%m%d) || exit 1
  for file in $(ls | grep -E "^$day(\\.[0-9]+)?$" | sort -t. -k2,2nr); do cat "$file" || exit 1; found=1; done
done
[ "$found" ] || {{ echo "it has no file for these days" >&2; exit {LACKING}; }}"""
# Only the nodes' lines, since the rest can hold keys.
_NODE_SETTINGS = f"""for file; do [ -f "$file" ] && break; done
[ -r "$file" ] || {{ echo "it is missing or may not be read" >&2; exit {LACKING}; }}
sed -e :join -e '/\\\\$/{{N;s/\\\\\\n/ /;bjoin' -e '}}' -e '/^[[:space:]]*NODECFG/!d' <"$file\""""
_FAIRSHARE = f"""for name in diagnose mdiag; do command -v $name >/dev/null && exec $name -f; done
echo "neither it nor mdiag is on PATH" >&2; exit {LACKING}"""


def _days(value: object) -> int:
    if not 0 < whole_number(value) <= 366:
        raise ValueError("a number of days from 1 to 366")
    return whole_number(value)


VARIABLES: Readers = {
    "torque_home": word,
    "torque_accounting_dir": word,
    "torque_job_log_dir": word,
    "torque_log_days": _days,
    "maui_config": word,
}


def _script(source: str, name: str | None, label: str, script: str, *arguments: str) -> Command:
    return Command(source, ("sh", "-c", script, "sh", *arguments), name, label, private=True)


def questions(head: Head) -> Questions:
    options = head.options
    homes = (options["torque_home"],) if "torque_home" in options else _HOMES
    # The window begins part of the way through its first day.
    days = str(options.get("torque_log_days", math.ceil(head.window / timedelta(days=1)) + 1))

    def folders(variable: str, usual: str) -> list[str]:
        return [options[variable]] if variable in options else [f"{home}/{usual}" for home in homes]

    accounting = folders("torque_accounting_dir", "server_priv/accounting")
    configs = (options["maui_config"],) if "maui_config" in options else _CONFIGS
    return Questions(
        [
            Command("nodes", ("pbsnodes", "-x")),
            Command("jobs", ("qstat", "-t", "-x")),
            Command("queues", ("qstat", "-Q", "-f")),
            Command("config", ("qstat", "-B", "-f")),
            Command("job_details", ("showq",)),
            _script("fairshare", None, "diagnose", _FAIRSHARE),
            _script("config", MAUI_CONFIG, "maui.cfg", _NODE_SETTINGS, *configs),
            _script("accounting", None, "the accounting log", _LOGS, days, *accounting),
            _script("accounting", "job_log", "the job log", _LOGS, days, *folders("torque_job_log_dir", "job_logs")),
        ],
        unset=("PBS_QSTAT_EXECONLY", "PBS_QSTAT_NO_COMPLETE", "PBSDEBUG"),
    )
