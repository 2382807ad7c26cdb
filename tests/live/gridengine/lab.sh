#!/bin/bash
# A real, throw-away Grid Engine cell on loopback addresses in private namespaces. Needs root.
#
#   up DIR                start the cell; DIR appears as /srv inside the lab
#   run DIR CMD...        run CMD on the master host
#   down DIR              end every lab process; logs stay in DIR until the next up
#
# Inside, `lab as USER CMD...`, `lab signal SIG HOST` and `lab report HOST LOAD [NAME:VALUE...]` are on PATH.
# Queues all.q (4 slots a host) and short.q (2) span every node. Parallel environments: mpi, smp.
set -euo pipefail

: "${LAB_DOMAIN:=cell.test}" "${LAB_MASTER:=head}" "${LAB_USERS:=alice bob carol}"
: "${LAB_NODES:=node01 node02 node03 node04}" "${LAB_DEAD_NODES=node05 node06}" # dead: never started
: "${LAB_UNHEARD:=00:00:15}" # how long a silent node is taken to be up
read -ra nodes <<<"$LAB_NODES"
read -ra dead <<<"$LAB_DEAD_NODES"
self=$(realpath "$0") lib=/usr/lib/gridengine share=/usr/share/gridengine
cell=(SGE_ROOT=/srv/sge SGE_CELL=default SGE_QMASTER_PORT=6444 SGE_EXECD_PORT=6445)

die() { echo "${0##*/}: $*" >&2; exit 1; }
alive() { [[ -s $dir/pid ]] && grep -qzxF "$dir" "/proc/$(<"$dir/pid")/cmdline" 2>/dev/null; }

# Let one interface of the current network namespace carry a 127.1.0.x address.
attach() {
    ip link set lo up && ip addr del 127.0.0.1/8 dev lo && ip addr add 127.0.0.1/32 dev lo
    echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet
    ip addr add "$(awk -v h="$2" '$3 == h {print $1}' /etc/hosts)/24" dev "$1" scope global
    ip link set "$1" up && hostname "$2.$LAB_DOMAIN"
}

# set_keys KEY VALUE...: rewrite those lines of a "key value" listing on stdin.
set_keys() {
    local edits=()
    while (($#)); do edits+=(-e "s|^$1 .*|$1 $2|") && shift 2; done
    sed "${edits[@]}"
}

make_cell() {
    local common=$SGE_ROOT/default/common spool=$SGE_ROOT/default/spool
    mkdir -p "$common" "$spool"/{qmaster/job_scripts,db} && ln -s /var/lib/gridengine/{bin,lib,util,utilbin} "$SGE_ROOT"
    echo "$LAB_MASTER.$LAB_DOMAIN" >"$common/act_qmaster"
    set_keys admin_user none spooling_params "$spool/db" qmaster_spool_dir "$spool/qmaster" \
        <$share/default-bootstrap >"$common/bootstrap"
    cat >sensor <<'SENSOR'
#!/bin/sh
while read -r word && [ "$word" != quit ]; do
    echo begin; sed "s/^/$(hostname):/" "/srv/load/$(hostname -s)" 2>/dev/null; echo end
done
SENSOR
    chmod +x sensor
    set_keys load_sensor /srv/sensor execd_spool_dir "$spool" mailer /bin/true administrator_mail none \
        load_report_time 00:00:02 max_unheard "$LAB_UNHEARD" \
        reporting_params 'accounting=true reporting=false flush_time=00:00:01' \
        <$share/default-configuration >global
    $lib/spoolinit berkeleydb libspoolb "$spool/db" init
    $lib/spooldefaults configuration global
    $lib/spooldefaults complexes $share/util/resources/centry
    $lib/spooldefaults usersets $share/util/resources/usersets
    $lib/spooldefaults managers root
}

configure() {
    local name hosts=("${nodes[@]}" "${dead[@]}")
    until qconf -sh &>/dev/null; do sleep 0.3; done
    qconf -as "$LAB_MASTER"
    qconf -ssconf | set_keys schedule_interval 0:0:1 schedd_job_info true job_load_adjustments NONE >object
    qconf -Msconf object
    for name in "${hosts[@]}"; do
        echo "hostname $name" >object
        printf '%s NONE\n' load_scaling complex_values {,x}user_lists {,x}projects usage_scaling report_variables >>object
        qconf -Ae object && qconf -ah "$name"
    done
    printf 'group_name @allhosts\nhostlist %s\n' "${hosts[*]}" >object && qconf -Ahgrp object
    for name in mpi:round_robin smp:pe_slots; do
        printf '%s\n' "pe_name ${name%:*}" "allocation_rule \$${name#*:}" 'slots 999' 'urgency_slots min' \
            {,x}user_lists\ NONE {start,stop}_proc_args\ NONE qsort_args\ NONE \
            control_slaves\ TRUE {job_is_first_task,accounting_summary}\ FALSE >object
        qconf -Ap object
    done
    for name in all.q:4 short.q:2; do # a threshold that the real machine's load never reaches
        qconf -sq | set_keys qname "${name%:*}" slots "${name#*:}" hostlist @allhosts pe_list 'mpi smp' \
            load_thresholds np_load_avg=20 shell /bin/sh tmpdir /srv/tmp >object
        qconf -Aq object
    done
}

# Process 1 of a node's namespaces. sge_execd binds every address, so each needs its own network.
node() { attach eth0 "$1" && SGE_ND=1 exec sge_execd; }

# Process 1 of the lab's namespaces.
init() {
    local n=10 name f
    mount --bind "$dir" /srv && mount -t tmpfs tmpfs /run && cd /srv
    mkdir bin etc home load pids && cp "$self" bin/lab && mkdir -m 1777 tmp && cp /etc/passwd /etc/group etc
    echo '127.0.0.1 localhost' >etc/hosts
    printf '%s: files\n' passwd group hosts services >etc/nsswitch.conf
    for name in "$LAB_MASTER" "${nodes[@]}" "${dead[@]}"; do
        echo "127.1.0.$((++n)) $name.$LAB_DOMAIN $name" >>etc/hosts
    done
    n=42000
    for name in $LAB_USERS; do
        echo "$name:x:$((++n)):$n::/srv/home/$name:/bin/sh" >>etc/passwd
        echo "$name:x:$n:" >>etc/group
        mkdir "home/$name" && chown "$n:$n" "home/$name"
    done
    for f in etc/*; do mount --bind "$f" "/$f"; done
    ip link add br0 type bridge && attach br0 "$LAB_MASTER"
    make_cell
    SGE_ND=1 sge_qmaster >/dev/null &
    echo $! >"pids/$LAB_MASTER"
    configure
    for name in "${nodes[@]}"; do
        report "$name" 0 mem_used:1G
        ip netns add "$name"
        ip link add "v$((++n))" master br0 up type veth peer name eth0 netns "$name"
        ip netns exec "$name" unshare --uts --pid --fork --mount-proc bash "$self" node "$dir" "$name" >/dev/null &
        until pgrep -P $! -x sge_execd >"pids/$name"; do sleep 0.1; done
    done
    while :; do sleep 3600 & wait $! || true; done # also reaps orphans
}

run() {
    alive || die "no cell is up in $dir"
    nsenter -t "$(<"$dir/pid")" -n -u -m -p env -C "$PWD" "PATH=/srv/bin:$PATH" "${cell[@]}" "$@"
}

up() {
    ! alive || return 0
    [[ -x $lib/sge_qmaster ]] || die 'run install.sh first'
    mkdir -p "$dir"
    [[ -e $dir/init.log || -z $(ls -A "$dir") ]] || die "$dir is neither empty nor a lab directory"
    rm -rf "${dir:?}"/{bin,etc,home,load,pids,tmp,sge,pid} && chmod 755 "$dir"
    setsid unshare --net --uts --mount --pid --fork --mount-proc \
        env -i PATH=/usr/sbin:/usr/bin "${cell[@]}" LAB_DOMAIN="$LAB_DOMAIN" LAB_MASTER="$LAB_MASTER" \
        LAB_USERS="$LAB_USERS" LAB_NODES="$LAB_NODES" LAB_DEAD_NODES="$LAB_DEAD_NODES" \
        LAB_UNHEARD="$LAB_UNHEARD" bash "$self" init "$dir" </dev/null >"$dir/init.log" 2>&1 &
    until pgrep -P $! >"$dir/pid" && alive; do
        ((SECONDS < 30)) || die "start failed; see $dir/init.log"
        sleep 0.1
    done
    until [[ -s $dir/pids/${nodes[-1]} ]] &&
        (($(run qhost -F mem_total 2>/dev/null | grep -c hl:mem_total=24.000G) == ${#nodes[@]})); do
        if ((SECONDS > 90)) || ! alive; then down && die "cell not ready; see $dir/init.log"; fi
        sleep 0.5
    done
    echo "Grid Engine cell up after $SECONDS s"
}

as() {
    setpriv --reuid "$1" --regid "$1" --clear-groups \
        env -i -C "/srv/home/$1" "HOME=/srv/home/$1" "LOGNAME=$1" PATH=/usr/bin:/bin "${cell[@]}" "${@:2}"
}

# KILL on a node takes its jobs too, like a crash.
signal() { kill -s "$1" "$(<"/srv/pids/$2")"; }

# Make a node report two CPUs, this load and these values, whatever the real machine is doing.
report() {
    printf '%s\n' num_proc:2 mem_total:24G load_{avg,short,medium,long}:"$2" "${@:3}" \
        np_load_{avg,short,medium,long}:"$(awk "BEGIN {print $2 / 2}")" >"/srv/tmp/$1"
    mv "/srv/tmp/$1" /srv/load
}

# The kernel ends every process of a PID namespace together with its process 1.
down() {
    if alive; then
        kill -KILL "$(<"$dir/pid")"
        while [[ -e /proc/$(<"$dir/pid") ]]; do sleep 0.1; done
    fi
    rm -f "$dir/pid"
}

case ${1-} in
as | signal | report) "$@" ;;
up | run | down | init | node) dir=$(realpath -m "${2:?DIR is missing}") && "$1" "${@:3}" ;;
*) die 'usage: up DIR | run DIR CMD... | down DIR' ;;
esac
