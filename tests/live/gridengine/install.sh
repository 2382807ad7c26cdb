#!/bin/bash
set -euo pipefail

packages=(gridengine-master gridengine-exec gridengine-client iproute2 procps hostname)
[[ -e /usr/sbin/sendmail ]] || packages+=(dma) # A mailer is required, and this one has no daemon.
if ((EUID == 0)) && [[ ! -d /usr/share/gridengine ]]; then # The lab makes its own cell.
    echo 'gridengine-common shared/gridengineconfig boolean false' | debconf-set-selections
fi
exec "$(dirname "$0")/../apt-install.sh" "${packages[@]}"
