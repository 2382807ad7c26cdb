#!/bin/bash
# promtool is in the package prometheus up to Debian 12, and in its own from Debian 13.
set -euo pipefail
install="$(dirname "$0")/../apt-install.sh"

"$install" systemd prometheus
command -v promtool >/dev/null || "$install" promtool
