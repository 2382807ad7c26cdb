#!/bin/bash
exec "$(dirname "$0")/../apt-install.sh" systemd
