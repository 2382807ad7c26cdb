#!/bin/bash
# Plants jobs and faults. Run it inside the lab. The trailing numbers are cluster ids on that schedd.
set -euo pipefail

# as USER SCHEDD CMD...
as() {
    setpriv --reuid "$1" --regid "$1" --clear-groups \
        env -i -C "/srv/home/$1" "PATH=$PATH" "CONDOR_CONFIG=/srv/hosts/$2/config" "${@:3}"
}
# submit USER SCHEDD COUNT KEY=VALUE...: a long sleep unless the keys say otherwise.
submit() {
    printf '%s\n' executable=/bin/sleep arguments=3000 transfer_executable=false "${@:4}" "queue $3" |
        as "$1" "$2" condor_submit -terse -
}
on() { echo "requirements=Machine == \"$1.pool.test\""; }
await() { until "$@"; do ((SECONDS < 180)) || { echo "still waiting for: $*" >&2; exit 1; }; sleep 0.5; done; }
counts() { [[ $("${@:2}" | wc -l) == "$1" ]]; }
jobs_with() { condor_q -allusers -global -constraint "$1" -af ClusterId; }

astro='+ProjectName="astro"' bio='+ProjectName="bio"' small=(request_memory=128 request_disk=10240)
as carol submit1 sh -c 'echo 1 >reads.fq'
submit alice submit1 2 "$(on node01)" "$astro" request_memory=2GB request_disk=1GB # 1
submit bob submit1 1 "$(on node02)" # 2
submit bob submit1 1 "$(on node02)" '+ProjectName=strcat("proj_", Owner)' # 3
submit carol submit1 1 "$(on gpu01)" "$bio" "${small[@]}" request_gpus=1 # 4
submit carol submit1 1 "$(on gpu01)" "$bio" request_memory=16 executable=/usr/bin/perl \
    $'arguments="-e \'$x = 1; $x x= 4e7; sleep 3000\'"' # 5
submit alice submit1 1 "$astro" request_memory=1TB environment=TOKEN=planted-secret request_disk=10240 # 6
submit bob submit1 1 request_gpus=4 # 7
submit alice submit1 1 "$astro" "${small[@]}" hold=true # 8
submit bob submit1 1 "${small[@]}" requirements=false # 9
as bob submit1 condor_hold 9 -reason 'waiting for data'
submit carol submit1 1 "$bio" "${small[@]}" hold=true should_transfer_files=yes transfer_input_files=reads.fq # 10
as carol submit1 sh -c 'rm reads.fq && condor_release 10'
submit alice submit1 1 "$astro" "${small[@]}" 'periodic_hold=JobStatus == 2' 'periodic_hold_reason="ran too long"' # 11
submit bob submit1 1 "${small[@]}" executable=/usr/bin/perl $'arguments="-e \'1 until (times)[0] > 0.2\'"' # 12
submit carol submit1 1 "$bio" "${small[@]}" executable=/bin/sh $'arguments="-c \'exit 3\'"' # 13
submit alice submit1 1 "$astro" "${small[@]}" executable=/usr/bin/perl $'arguments="-e \'kill 9, getpgrp\'"' # 14
submit bob submit1 1 "${small[@]}" requirements=false # 15
submit alice submit1 1 "$astro" "${small[@]}" arguments=1 leave_in_queue=true # 16
submit bob submit1 1 "${small[@]}" requirements=false leave_in_queue=true # 17
submit bob submit1 1 "${small[@]}" hold=true $'batch_name=bad\xffbyte' # 18
as bob submit1 condor_rm 15 17
submit alice submit2 1 "$(on node01)" "$astro" "${small[@]}" # 1
submit bob submit2 1 "${small[@]}" hold=true # 2
submit bob submit2 1 "${small[@]}" arguments=1 # 3
submit carol submit3 2 "$bio" "${small[@]}" # 1

await counts 2 jobs_with 'HoldReasonCode == 3 || HoldReasonCode == 13'
await counts 1 jobs_with 'JobStatus == 4 && ClusterId == 16'
await counts 4 condor_history -af ClusterId
await counts 1 condor_history -file /srv/hosts/submit2/spool/history -af ClusterId
await counts 7 jobs_with 'JobStatus == 2'
await counts 1 jobs_with 'ClusterId == 5 && MemoryUsage > RequestMemory'
condor_drain -graceful -reason 'kernel update' node02.pool.test
await counts 3 condor_status -constraint Draining -af Name
await counts 7 condor_status -constraint 'SlotType == "Dynamic"' -af Name
