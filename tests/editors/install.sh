#!/usr/bin/env bash
# Installs the editors that the tests drive into the folder $1, from conda-forge, and two browsers from Debian.
set -euo pipefail

if [ ! -x "$1/bin/code-server" ]; then
  command -v micromamba > /dev/null || { echo "The editor tests need micromamba on PATH." >&2; exit 1; }
  micromamba create --quiet --yes --prefix "$(pwd)/$1" --channel conda-forge code-server nvim helix emacs tmux
fi

if ! command -v chromium > /dev/null || ! command -v firefox-esr > /dev/null; then
  [ "$(id -u)" = 0 ] || { echo "The editor tests need chromium and firefox-esr on PATH." >&2; exit 1; }
  apt-get update -qq
  apt-get install -qq --yes --no-install-recommends chromium firefox-esr fonts-dejavu-core > /dev/null
fi
