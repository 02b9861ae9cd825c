#!/usr/bin/env bash
# Unpacks Debian's build of nats-server into the folder given, as FOLDER/nats-server.
#
# Debian 12 ships 2.9, which Interlock refuses, so this takes the build from the forky suite. It uses a private apt
# state with the mirror and keyring that the system already has: it needs no root and changes nothing on the system.
set -euo pipefail

destination=${1:?usage: fetch-nats-server.sh FOLDER}
suite=forky
keyring=/usr/share/keyrings/debian-archive-keyring.gpg

command -v apt-get >/dev/null || { echo "apt-get was not found" >&2; exit 1; }
[ -r "$keyring" ] || { echo "Debian's archive keyring was not found" >&2; exit 1; }
# shellcheck disable=SC2016
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -E '/debian/?$' | sed -n 1p || true)
[ -n "$mirror" ] || { echo "no Debian mirror is among this system's apt sources" >&2; exit 1; }

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/lists/partial "$work"/cache/archives/partial "$work"/none "$destination"
touch "$work"/status
echo "deb [signed-by=$keyring] $mirror $suite main" >"$work"/sources.list
apt=(apt-get -qq
  -o Dir::Etc::SourceList="$work"/sources.list -o Dir::Etc::SourceParts="$work"/none
  -o Dir::State::Lists="$work"/lists -o Dir::State::Status="$work"/status -o Dir::Cache="$work"/cache
  -o Acquire::Languages=none -o Acquire::Retries=3 -o APT::Sandbox::User="$(id -un)")
# The system's own hooks would refresh its caches, so they are cleared for these two calls.
printf '#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n' >"$work"/apt.conf
"${apt[@]}" -c "$work"/apt.conf update
(cd "$work" && "${apt[@]}" -c "$work"/apt.conf download nats-server)
dpkg -x "$work"/nats-server_*.deb "$work"/unpacked
install -m 755 "$(find "$work"/unpacked -type f -name nats-server -path '*bin/*')" "$destination"/nats-server.partial
mv "$destination"/nats-server.partial "$destination"/nats-server
"$destination"/nats-server --version
