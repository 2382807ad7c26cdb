"""What we ask a live Grid Engine: the same few commands, whatever the cell's size or release."""

from hpcvitals.capture.live import Questions
from hpcvitals.capture.recording import Command

DEFAULT_ROOT = "/var/lib/gridengine"  # Debian's, whose commands work without SGE_ROOT.
# No listing says who holds a job, but qstat can select by it.
HOLDS = {"system_holds": "hs", "operator_holds": "ho"}
ACCOUNTING_LINES = 100_000
# qacct would read years of records to answer for one day.
_ACCOUNTING = (
    f'file="${{SGE_ROOT:-{DEFAULT_ROOT}}}/${{SGE_CELL:-default}}/common/accounting"; '
    f'[ -e "$file.jsonl" ] && file="$file.jsonl"; exec tail -n {ACCOUNTING_LINES} "$file"'
)
# -u and -s are spelt out, to override the defaults in sge_qstat files.
_EVERYONE = ("qstat", "-xml", "-u", "*")


def questions() -> Questions:
    return Questions(
        [
            Command("nodes", ("qhost", "-xml", "-j", "-q", "-F")),
            Command("jobs", (*_EVERYONE, "-s", "prs", "-f", "-r", "-F", "h_rt", "-explain", "aAcE")),
            *(Command("jobs", (*_EVERYONE, "-s", state), name=name) for name, state in HOLDS.items()),
            Command("job_details", ("qstat", "-xml", "-j", "*")),
            Command("config", ("qconf", "-secl")),
            Command("accounting", ("sh", "-c", _ACCOUNTING), label="the accounting file"),
        ]
    )
