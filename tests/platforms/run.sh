#!/usr/bin/env bash
# Runs tests with the Pythons that install.sh has put into the folder $1. IREE's compiler stays this machine's.
set -euo pipefail
folder="$(pwd)/$1"
sources=(server hal analyses grammar native)

on_aarch64() {
  local prefix="$folder/linux-aarch64"
  local path="$prefix/packages"
  for source in "${sources[@]}"; do path+=":$(pwd)/$source"; done
  PATH="$(pwd)/.venv/bin:$PATH" PYTHONPATH="$path" \
    qemu-aarch64-static -cpu neoverse-n1 -L "$prefix/aarch64-conda-linux-gnu/sysroot" \
    -E "LD_LIBRARY_PATH=$prefix/lib" "$prefix/bin/python" -m pytest -q -p no:cacheprovider "$@"
}

# Here the tests run on this machine, and only IREE's runtime is emulated.
on_aarch64_iree() {
  local prefix="$folder/linux-aarch64"
  AARCH64_TOOLS="$prefix/runtime/iree/_runtime_libs" \
    AARCH64_RUNNER="qemu-aarch64-static -L '$prefix/aarch64-conda-linux-gnu/sysroot' -E 'LD_LIBRARY_PATH=$prefix/lib'" \
    .venv/bin/pytest -q "$@"
}

on_windows() {
  local prefix="$folder/win-64"
  local path="Z:$prefix/packages"
  for source in "${sources[@]}"; do path+=";Z:$(pwd)/$source"; done
  # Python needs standard streams that are pipes, and numpy needs the real C runtime, which conda-forge brings.
  true | WINEDLLOVERRIDES="ucrtbase=n,b" WINEPREFIX="$folder/wine" WINEDEBUG=-all WINEPATH="Z:$prefix;Z:$prefix/Library/bin" PYTHONPATH="$path" \
    wine "$prefix/python.exe" -m pytest -q -p no:cacheprovider "$@" 2>&1 | cat
}

"on_$2" "${@:3}"
