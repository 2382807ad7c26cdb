#!/bin/bash
exec "$(dirname "$0")/../apt-install.sh" slurmctld slurmd slurmdbd slurm-client munge mariadb-server \
    openssh-server openssh-client
