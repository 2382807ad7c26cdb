#!/bin/bash
# Installs the Debian packages that it is given, and starts no service.
set -euo pipefail

packages=("$@")

((EUID == 0)) || { echo "The live tests need root: they start daemons in private namespaces." >&2; exit 1; }
installed=$(dpkg-query -Wf '${db:Status-Abbrev}\n' "${packages[@]}" 2>/dev/null | grep -c ^ii || true)
((installed == ${#packages[@]})) && exit

if [[ ! -e /usr/sbin/policy-rc.d ]]; then # Exit code 101 tells packages not to start services.
    printf '#!/bin/sh\nexit 101\n' | install /dev/stdin /usr/sbin/policy-rc.d
    trap 'rm -f /usr/sbin/policy-rc.d' EXIT
fi
apt-get -o DPkg::Lock::Timeout=900 update
DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=900 install -y --no-install-recommends "${packages[@]}"
