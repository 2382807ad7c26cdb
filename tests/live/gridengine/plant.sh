#!/bin/bash
# Plants one fault of each kind among ordinary jobs. Run it inside a lab with node01 to node05.
set -euo pipefail

submit() { lab as "$1" qsub -terse -b y -shell n -N "$2" "${@:3}"; }
await() { until eval "$1" &>/dev/null; do ((SECONDS < 120)); sleep 0.3; done; }

lab report node01 1.9 mem_used:1G
lab report node02 1.5 mem_used:1g
lab report node03 44.5 mem_used:23G
lab report node05 1.0 mem_used:2G
qmod -d '*@node04'
qconf -mattr queue prolog /bin/false short.q@node02
submit alice align -q all.q@node01 -l h_rt=2:00:00,h_vmem=2G -v 'TOKEN=hunter2<b>' sleep 3000
submit bob mpi_sim -q all.q@node01,all.q@node02 -pe mpi 4 sleep 3000
submit carol sweep -q all.q@node02 -t 1-9:2 -tc 2 sleep 3000
submit alice 'a&b<c>"d' -q short.q@node01 sleep 3000
submit carol stranded -q all.q@node05 sleep 3000
submit bob too_big -l mem_total=900G sleep 3000
submit alice own_hold -h sleep 3000
submit bob 'x]]>y' -hold_jid 1 sleep 3000
submit bob bad_dir -q short.q@node01 -wd /no/such/dir sleep 3000
submit carol trip_prolog -q short.q@node02 sleep 3000
submit carol exit3 -q all.q@node05 sh -c 'exit 3'
submit bob overtime -q all.q@node05 -l h_rt=1 sleep 3000

await "qacct -j exit3 && qacct -j overtime && qstat -u '*' -s r | grep ' stranded .* r '"
lab signal KILL node05
await "qstat -f -qs E | grep node02 && qstat -u '*' | grep Eqw && qstat -f -qs u | grep node05"
