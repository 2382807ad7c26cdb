#!/bin/bash
# Installs what the live tests need. Each lab has an install.sh of its own.
set -euo pipefail
cd "$(dirname "$0")"

./apt-install.sh chromium fonts-dejavu-core git hostname iproute2 libatomic1 procps tzdata
for script in */install.sh; do "./$script"; done
