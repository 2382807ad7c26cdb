"""The shell fragment that samples a machine. It starts the same few processes on any size of node."""

import shlex
from functools import cache
from importlib.resources import files

from hpcvitals.probes.placement.cgroups import LAYOUTS

# grep does the reading, because it goes on when a process exits under it, which some awks do not,
# and because it puts the file's name before each line, so that no process name can pass for a record.
_FRAGMENT = r"""(
export LC_ALL=C
set +efu
root=@ROOT@
echo placement 1
for tool in awk find grep sleep xargs; do
    command -v $tool >/dev/null || { echo "missing $tool"; echo end; exit; }
done
cd "$root/proc" || { echo "missing /proc"; echo end; exit; }
echo "self $$"
job_groups() {
    find "$root/sys/fs/cgroup" "$root/dev/cpuset" -maxdepth 8 -type d \
        \( -name user.slice -prune -o \( @PATHS@ \) -prune -print \) |
    while IFS= read -r group; do
        cpus=
        read -r cpus <"$group/cpuset.cpus" || read -r cpus <"$group/cpus"
        printf 'group:%s %s\n' "${cpus:--}" "${group#"$root"}"
    done
}
sample() {
    {
        echo uptime
        set -- [0-9]*/task/[0-9]*
        printf '%s/stat\n' [0-9]* "$@"
        printf '%s/schedstat\n' "$@"
        [ -z "$details" ] || { printf '%s/status\n' "$@"; printf '%s/cgroup\n' [0-9]*; }
    } | xargs grep -asHE '^[0-9.]+[ :]|\) |^(Uid|VmRSS|Cpus_allowed_list):'
    job_groups
}
{
    system=$root/sys/devices/system
    grep -asH '' "$root/etc/passwd" "$system"/cpu/online "$system"/cpu/cpu[0-9]*/topology/thread_siblings_list \
        "$system"/node/node[0-9]*/cpulist "$system"/node/node[0-9]*/meminfo
    details=; sample
    sleep "${INTERVAL:-1}"
    details=yes; sample
    echo done:
} | awk @PROGRAM@
) 2>/dev/null </dev/null
"""


@cache
def script(root: str = "") -> str:
    """Read-only POSIX sh that takes two samples, `$INTERVAL` seconds apart. `root` stands in for `/`."""
    lines = (line.strip() for line in files(__package__).joinpath("condense.awk").read_text().splitlines())
    program = "\n".join(line for line in lines if line and not line.startswith("#"))
    paths = " -o ".join(f"-path {shlex.quote(glob)}" for layout in LAYOUTS for glob in layout.globs)
    fragment = _FRAGMENT.replace("@PATHS@", paths).replace("@PROGRAM@", shlex.quote(program))
    return fragment.replace("@ROOT@", shlex.quote(root))
