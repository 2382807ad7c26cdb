#!/bin/bash
# Unpacks HTCondor into $LAB_PREFIX. Debian 12 has none, so it comes from Debian 13 with that release's C library.
set -euo pipefail

: "${LAB_PREFIX:=/opt/hpcvitals-htcondor}"
usr=$LAB_PREFIX/usr

"$(dirname "$(realpath "$0")")/../apt-install.sh" patchelf iproute2 procps debian-archive-keyring
[[ ! -e $LAB_PREFIX/.complete ]] || exit 0

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
chmod 755 "$work"
mkdir -p "$work"/{lists,archives}/partial "$LAB_PREFIX"
: >"$work/status"

# The machine's own mirror, which apt names even when it has fetched no lists.
mirror=$(apt-get update --print-uris | sed -n "s|^'\(.*\)/dists/bookworm/InRelease'.*|\1|p" | sed -n 1p)
[[ $mirror ]] || { echo "apt has no Debian 12 mirror to take HTCondor from." >&2; exit 1; }
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$work/sources.list"
apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::State::Status=$work/status" -o "Dir::Cache=$work"
    -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=/dev/null)
"${apt[@]}" update
"${apt[@]}" install -y --download-only --no-install-recommends condor
for package in "$work"/archives/{lib,zlib,condor_,openssl-provider}*.deb; do dpkg-deb -x "$package" "$LAB_PREFIX"; done

loader=$(find "$usr"/lib/*-linux-gnu -maxdepth 1 -name 'ld-linux-*.so.*')
libs=${loader%/*}
for program in "$usr"/{bin,sbin,libexec/condor}/condor_*; do
    patchelf --print-interpreter "$program" &>/dev/null || continue
    patchelf --set-interpreter "$loader" "$program"
    patchelf --force-rpath --set-rpath "$libs:$libs/condor:$usr/lib:$usr/lib/condor" "$program"
done
touch "$LAB_PREFIX/.complete"
