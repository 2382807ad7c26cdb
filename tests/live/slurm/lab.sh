#!/bin/bash
# A real, disposable multi-node Slurm cluster on one Debian machine. Needs root.
#
#   lab.sh up DIR             start a fresh cluster in DIR (no-op if it is running)
#   lab.sh run DIR CMD...     run CMD as root on the cluster's head node
#   lab.sh down DIR           stop everything; logs stay in DIR/log
#
# Inside the cluster DIR appears as /srv and this script is on PATH as "lab":
#   lab as USER CMD...        run CMD as an ordinary user, from that user's home
#   lab on NODE CMD...        run CMD as root under that node's host name
#   lab in HOST CMD...        run CMD as root among the mounts that a login to that host sees
#   lab stop|start NAME       NAME is slurmctld, slurmdbd, sshd (the head's), a node, or sshd-HOST
#
# Every node has an sshd, with its own host name and mounts: "ssh n1" works for any user.
# The cluster has its own network (loopback only), host names, users, mounts,
# process table and, where the machine has cgroup v1, cgroup subtree. Settings read by "up":
: "${LAB_CLUSTER:=lab}" "${LAB_HEAD:=head}" "${LAB_TZ:=UTC}"
: "${LAB_NODES:=n[1-4]}"     # nodes with two real cores; partition "batch"
: "${LAB_GPU_NODES:=gpu1}"   # nodes claiming 32 CPUs and 2 GPUs; partition "gpu"
: "${LAB_HOSTS:=}"           # up to 250 hosts with an sshd and no slurmd, such as login1,gw[1-2]
: "${LAB_APART:=no}"         # yes: a login sees only its own host's processes, and "stop sshd-HOST" does not work
: "${LAB_USERS:=alice:physics bob:physics carol:biology dave:biology}" # user:account
: "${LAB_EXTRA_CONF:=}"      # further lines for slurm.conf
set -euo pipefail

SELF=$(realpath "$0")
LAB_PATH=/srv/bin:/usr/sbin:/usr/bin:/sbin:/bin
SSHD=(/usr/sbin/sshd -D -e -f /srv/etc/ssh/sshd_config)
CONTROLLERS=(cpuset freezer memory)
# Without cgroup v1 the cluster runs unconfined, and no job can run out of memory.
[[ ${LAB_CGROUPS:=$([[ -d /sys/fs/cgroup/cpuset ]] && echo yes || echo no)} == yes ]] || CONTROLLERS=()

die() { echo "lab.sh: $*" >&2; exit 1; }
# Retry a command for up to 60 seconds.
await() {
    local end=$((SECONDS + 60))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < end)) || die "timed out waiting for: $*"
        sleep 0.2
    done
}
gone() { [[ ! -e /proc/$1 ]]; }
# Print the pid of the cluster's first process; fail if that pid is dead or reused.
init_pid() {
    local pid
    pid=$(cat "$DIR/pid" 2>/dev/null) && [[ /proc/$pid/root/srv -ef $DIR ]] && echo "$pid"
}
join_cgroups() {
    local cg
    while read -r cg; do echo "$BASHPID" >"$cg/cgroup.procs"; done <"$DIR/cgroups"
}

write_config() {
    local entry user uid=20000
    cp /etc/passwd /etc/group etc/
    for entry in $LAB_USERS; do
        user=${entry%:*} uid=$((uid + 1))
        sed -i "/^$user:/d" etc/passwd etc/group
        echo "$user:*:$uid:$uid::/srv/home/$user:/bin/bash" >>etc/passwd
        echo "$user:x:$uid:" >>etc/group
        install -d -o $uid -g $uid "home/$user"
    done
    printf '127.0.0.1 localhost\n127.0.1.1 %s\n' "$LAB_HEAD" >etc/hosts
    head -c 128 /dev/urandom | install -o munge -m 400 /dev/stdin etc/munge.key
    install -o slurm -m 600 /dev/stdin etc/slurm/slurmdbd.conf <<END
DbdHost=$LAB_HEAD
SlurmUser=slurm
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=slurm
PidFile=/srv/state/slurmdbd.pid
END
    printf '%s\n' Constrain{Cores,RAMSpace,SwapSpace}=yes >etc/slurm/cgroup.conf
    echo "NodeName=$LAB_GPU_NODES Name=gpu Type=a100 File=/run/gpu[0-1]" >etc/slurm/gres.conf
    cat >etc/slurm/slurm.conf <<END
ClusterName=$LAB_CLUSTER
SlurmctldHost=$LAB_HEAD
SlurmUser=slurm
StateSaveLocation=/srv/state
SlurmctldPidFile=/srv/state/slurmctld.pid
SlurmdSpoolDir=/srv/spool/%n
SlurmdPidFile=/run/slurmd-%n.pid
SlurmdLogFile=/srv/log/%n.steps.log
SlurmdParameters=config_overrides
SlurmdTimeout=30
KillWait=2
MinJobAge=3600
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup,task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=200
SchedulerParameters=sched_interval=2,bf_interval=5,batch_sched_delay=0
PriorityType=priority/multifactor
PriorityCalcPeriod=1
PriorityWeightFairshare=10000
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=5
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=$LAB_HEAD
AccountingStorageEnforce=associations,limits,qos
AccountingStorageTRES=gres/gpu
GresTypes=gpu
END
    local node shape n=0
    for entry in "$LAB_NODES/Sockets=1 CoresPerSocket=2 ThreadsPerCore=1 RealMemory=4000" \
        "$LAB_GPU_NODES/Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=128000 Gres=gpu:a100:2"; do
        shape=${entry#*/}
        for node in $(SLURM_CONF=etc/slurm/slurm.conf scontrol show hostnames "${entry%%/*}"); do
            n=$((n + 1))
            echo "127.0.2.$n $node" >>etc/hosts
            echo "NodeName=$node Port=$((17000 + n)) $shape" >>etc/slurm/slurm.conf
            echo "$node" >>etc/nodes
            mkdir "spool/$node"
        done
    done
    cp etc/nodes etc/ssh_hosts
    [[ $LAB_APART != yes ]] || touch etc/apart
    n=0
    for node in ${LAB_HOSTS:+$(SLURM_CONF=etc/slurm/slurm.conf scontrol show hostnames "$LAB_HOSTS")}; do
        echo "127.0.3.$((++n)) $node" >>etc/hosts
        echo "$node" >>etc/ssh_hosts
    done
    cat >>etc/slurm/slurm.conf <<END
PartitionName=batch Nodes=$LAB_NODES Default=YES DefaultTime=60 MaxTime=2-0
PartitionName=gpu Nodes=$LAB_GPU_NODES DefaultTime=60 MaxTime=UNLIMITED
$LAB_EXTRA_CONF
END
    # 20.11 has no such key, and 22.05 cannot switch the plugin off. Unused, v1 needs nothing mounted.
    [[ $(SLURM_CONF=etc/slurm/slurm.conf sinfo -V) == *\ 20.* ]] || echo CgroupPlugin=cgroup/v1 >>etc/slurm/cgroup.conf
    if [[ $LAB_CGROUPS != yes ]]; then
        sed -i 's|proctrack/cgroup|proctrack/linuxproc|; s|task/cgroup,task/affinity|task/none|' etc/slurm/slurm.conf
    fi
}

# Each sshd takes one key, for any user. The banner is there to get in the way.
write_ssh_config() {
    mkdir etc/ssh
    ssh-keygen -q -t ed25519 -N '' -C lab -f etc/ssh/host_key
    ssh-keygen -q -t ed25519 -N '' -C lab -f etc/ssh/client_key
    echo "[$LAB_HEAD]:2222 $(<etc/ssh/host_key.pub)" >etc/ssh/known_hosts
    echo 'Authorised users only. NodeName=banner State=DOWN' >etc/ssh/banner
    echo "* $(<etc/ssh/host_key.pub)" >>etc/ssh/known_hosts
    install -m 644 etc/ssh/client_key etc/ssh/users_key # ssh minds loose permissions only on a user's own key
    cat >etc/ssh/ssh_config <<END
GlobalKnownHostsFile /srv/etc/ssh/known_hosts
UserKnownHostsFile /dev/null
Match localuser root
    IdentityFile /srv/etc/ssh/client_key
Match !localuser root
    IdentityFile /srv/etc/ssh/users_key
END
    cat >etc/ssh/sshd_config <<END
HostKey /srv/etc/ssh/host_key
AuthorizedKeysFile /srv/etc/ssh/client_key.pub
Banner /srv/etc/ssh/banner
PasswordAuthentication no
StrictModes no
PidFile none
END
}

# Process 1 of the cluster. When it dies the kernel ends everything else inside.
be_init() {
    local name
    ((BASHPID == 1)) || die "_init is for internal use"
    mount --bind . /srv
    for name in passwd group hosts slurm; do mount --bind "/srv/etc/$name" "/etc/$name"; done
    mount --bind /srv/etc/ssh/ssh_config /etc/ssh/ssh_config
    mount -t tmpfs -o mode=755 run /run
    mount -t tmpfs -o mode=755 cgroup /sys/fs/cgroup
    for name in "${CONTROLLERS[@]}"; do
        mkdir "/sys/fs/cgroup/$name"
        mount -t cgroup -o "$name" cgroup "/sys/fs/cgroup/$name"
    done
    install -d -o munge /run/munge
    install -d -o mysql /run/mysqld
    install -d /run/sshd
    for name in gpu0 gpu1; do mknod "/run/$name" c 1 3; done # stand-ins, same as /dev/null
    hostname "$1"
    ip link set lo up
    ip address add 127.0.1.1/8 dev lo # name lookups fail while 127.0.0.1 is the only address
    touch /run/ready
    while :; do sleep infinity & wait; done
}

listening() { : <>"/dev/tcp/$1/22"; }
start() {
    local cmd
    [[ -e /proc/$(cat "/run/lab-$1.pid" 2>/dev/null || echo none) ]] && return
    case $1 in
    munged) cmd=(setpriv --reuid munge --regid munge --clear-groups munged -F --key-file /srv/etc/munge.key
        --seed-file /run/munge/seed) ;;
    mariadbd) cmd=(mariadbd --no-defaults --user=mysql --datadir=/srv/db --skip-networking
        --character-set-server=utf8mb4 --innodb-lock-wait-timeout=900
        --socket=/run/mysqld/mysqld.sock --innodb-flush-log-at-trx-commit=0) ;;
    slurmdbd | slurmctld) cmd=("$1" -D) ;;
    sshd) cmd=("${SSHD[@]}" -o ListenAddress=127.0.1.1:2222) ;;
    sshd-*) grep -qxF "${1#sshd-}" /srv/etc/ssh_hosts || die "no such host: ${1#sshd-}"
        cmd=(unshare --mount)
        [[ ! -e /srv/etc/apart ]] || cmd+=(--pid --fork --mount-proc)
        cmd+=(lab on "${1#sshd-}" "${SSHD[@]}" -o "ListenAddress=${1#sshd-}:22") ;;
    *) grep -qxF "$1" /srv/etc/nodes || die "no such daemon or node: $1"
        cmd=(lab on "$1" slurmd -D -N "$1") ;;
    esac
    (env -i -C /srv PATH=$LAB_PATH TZ="$TZ" setsid "${cmd[@]}" </dev/null >>"/srv/log/$1.log" 2>&1 &
        echo $! >"/run/lab-$1.pid")
    [[ $1 != sshd-* ]] || await listening "${1#sshd-}"
}
stop() {
    local pid
    pid=$(cat "/run/lab-$1.pid" 2>/dev/null) || return 0
    gone "$pid" || kill "$pid"
    await gone "$pid"
    rm "/run/lab-$1.pid"
}

all_idle() { [[ $(sinfo -hN -o %T | sort -u) == idle ]]; }
boot() {
    local entry node
    start munged
    start sshd
    mariadb-install-db --no-defaults --user=mysql --datadir=/srv/db --skip-test-db \
        --innodb-flush-log-at-trx-commit=0 >/srv/log/mariadbd.log 2>&1
    start mariadbd
    await mariadb --no-defaults -e 'CREATE OR REPLACE USER slurm@localhost; GRANT ALL ON slurm_acct_db.* TO slurm@localhost'
    await munge -n
    start slurmdbd
    await sacctmgr -i add cluster "$1"
    for entry in $2; do
        [[ $(sacctmgr -n list account "${entry#*:}") ]] || sacctmgr -iQ add account "${entry#*:}"
        sacctmgr -iQ add user "${entry%:*}" account="${entry#*:}"
    done >/srv/log/sacctmgr.log
    start slurmctld
    await scontrol show partition
    while read -r node; do start "$node"; done </srv/etc/nodes
    xargs -P 32 -I{} lab start sshd-{} </srv/etc/ssh_hosts
    await all_idle
}

up() {
    local name parent cg
    init_pid >/dev/null && return
    ((EUID == 0)) || die "needs root"
    mkdir -p "$DIR" && cd "$DIR"
    [[ -e .slurm-lab || -z $(ls -A) ]] || die "$DIR is neither empty nor an earlier cluster"
    down
    trap 'down; echo "lab.sh: start-up failed, see $DIR/log" >&2' EXIT
    umask 022 && chmod 755 . && touch .slurm-lab
    rm -rf bin db etc home log spool state
    mkdir -p bin etc/slurm home log spool
    install -d -o slurm state
    install "$SELF" bin/lab
    echo "$LAB_TZ" >etc/timezone
    write_config
    write_ssh_config
    touch cgroups
    for name in "${CONTROLLERS[@]}"; do # below the caller's cgroup, so its limits still apply
        parent=/sys/fs/cgroup/$name$(awk -F: -v c="$name" '$2 == c {print $3}' /proc/self/cgroup)
        cg=${parent%/}/slurm-lab-$$
        mkdir "$cg" && echo "$cg" >>cgroups
        if [[ $name == cpuset ]]; then
            cat "$parent/cpuset.cpus" >"$cg/cpuset.cpus"
            cat "$parent/cpuset.mems" >"$cg/cpuset.mems"
        fi
    done
    (join_cgroups && exec env -i PATH=$LAB_PATH LAB_CGROUPS="$LAB_CGROUPS" setsid unshare --net --uts --ipc --cgroup \
        --pid --fork --mount-proc bin/lab _init "$LAB_HEAD") </dev/null >log/init.log 2>&1 &
    await pgrep -P $!
    await test -e "/proc/$(pgrep -P $! | tee pid)/root/run/ready"
    (cd / && run lab _boot "$LAB_CLUSTER" "$LAB_USERS")
    trap - EXIT
    echo "cluster $LAB_CLUSTER is up after ${SECONDS}s"
}

run() {
    local pid
    pid=$(init_pid) || die "no cluster is running in $DIR"
    join_cgroups
    exec nsenter -t "$pid" --net --uts --ipc --cgroup --pid --mount env -C "$PWD" \
        PATH="/srv/bin:$PATH" TZ="$(<"$DIR/etc/timezone")" SLURM_CONF=/etc/slurm/slurm.conf "$@"
}

down() {
    local pid cg
    [[ -e $DIR/.slurm-lab && -e $DIR/cgroups ]] || return 0
    if pid=$(init_pid); then kill -KILL "$pid"; fi
    while read -r cg; do # suspended jobs are frozen, and cannot die until they are thawed
        [[ ! -d $cg ]] || find "$cg" -name freezer.state -exec sh -c 'echo THAWED >"$1"' sh {} \;
    done <"$DIR/cgroups"
    while read -r cg; do # a cgroup can be removed only once its last process has ended
        [[ ! -d $cg ]] || await find "$cg" -depth -type d -delete
    done <"$DIR/cgroups"
    rm -f "$DIR/pid" "$DIR/cgroups"
}

case ${1:-}:$# in
up:2 | down:2) DIR=$(realpath -m "$2"); "$1" ;;
run:[12]) die "usage: run DIR CMD..." ;;
run:*) DIR=$(realpath -m "$2"); run "${@:3}" ;;
start:2 | stop:2 | as:* | on:* | in:* | _boot:3)
    [[ $SELF == /srv/bin/lab ]] || die "use this inside the cluster: run DIR lab $*" ;;&
start:2 | stop:2) "$@" ;;
as:*) exec env -i -C "/srv/home/$2" HOME="/srv/home/$2" USER="$2" PATH=$LAB_PATH TZ="$TZ" LANG=C.UTF-8 \
    setpriv --reuid "$2" --regid "$2" --init-groups "${@:3}" ;;
on:*) exec unshare --uts sh -c "hostname \"\$0\" && exec \"\$@\"" "${@:2}" ;;
in:*) exec nsenter -t "$(<"/run/lab-sshd-$2.pid")" --mount --uts "${@:3}" ;;
_init:2) be_init "$2" ;;
_boot:3) boot "$2" "$3" ;;
*) sed -n '2,12s/^# \?//p' "$SELF" >&2; exit 2 ;;
esac
