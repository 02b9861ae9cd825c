#!/usr/bin/env bash
# Unpacks programs from Debian's packages into a folder: fetch-debian.sh FOLDER PROGRAM...
#
# Debian 12's nats-server is too old for Interlock, so this takes the builds from the forky suite. It uses a private apt
# state with the mirror and keyring that the system already has: it needs no root and changes nothing on the system.
# It fetches no dependencies, so it suits only self-contained programs whose package has their name.
set -euo pipefail

destination=${1:?usage: fetch-debian.sh FOLDER PROGRAM...}
shift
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
(cd "$work" && "${apt[@]}" -c "$work"/apt.conf download "$@")
for program in "$@"; do
  dpkg -x "$work/$program"_*.deb "$work/$program"
  binary=$(find "$work/$program/usr" -type f -name "$program" -size +1M)
  install -m 755 "$binary" "$destination/$program.partial"
  mv "$destination/$program.partial" "$destination/$program"
done
