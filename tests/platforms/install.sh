#!/usr/bin/env bash
# Installs into the folder $1 a Python for AArch64 Linux and one for Windows, from conda-forge, each with the packages
# that the tests need. qemu and Wine, which run them, come from Debian.
set -euo pipefail
folder="$(pwd)/$1"
python_version=3.11 # Later ones ask Windows about itself in a way that Wine 8 lacks.

if ! command -v qemu-aarch64-static > /dev/null || ! command -v wine > /dev/null; then
  [ "$(id -u)" = 0 ] || { echo "The platform tests need qemu-aarch64-static and wine on PATH." >&2; exit 1; }
  apt-get update -qq
  apt-get install -qq --yes --no-install-recommends qemu-user-static wine wine64 > /dev/null
fi
command -v micromamba > /dev/null || { echo "The platform tests need micromamba on PATH." >&2; exit 1; }

mapfile -t requirements < <(.venv/bin/python -c '
import tomllib
with open("pyproject.toml", "rb") as file:
    print(*tomllib.load(file)["project"]["dependencies"], "hypothesis", "pytest", "pytest-lsp", "pytest-timeout", "safetensors", sep="\n")')

# Takes the name of a conda platform, the packages from conda-forge beside Python, and the flags for pip.
install() {
  local prefix="$folder/$1"
  [ -e "$prefix/.installed" ] && [ "$prefix/.installed" -nt pyproject.toml ] && return
  rm -rf "$prefix"
  # shellcheck disable=SC2086
  CONDA_OVERRIDE_GLIBC=2.28 CONDA_OVERRIDE_WIN=10 micromamba create --quiet --yes --platform "$1" --prefix "$prefix" \
    --channel conda-forge "python=$python_version" $2
  .venv/bin/pip install --quiet --quiet --no-compile --target "$prefix/packages" --only-binary :all: \
    --python-version "$python_version" "${@:3}" "${requirements[@]}"
  touch "$prefix/.installed"
}

for_aarch64=(--platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64)
install linux-aarch64 "sysroot_linux-aarch64=2.28 libstdcxx" "${for_aarch64[@]}"
# IREE's runtime gets a folder of its own, or the emulated Python would take its tools for those of the machine.
iree_version=$(.venv/bin/python -c 'import importlib.metadata as m; print(m.version("iree-base-runtime"))')
.venv/bin/pip install --quiet --quiet --no-compile --no-deps --upgrade --target "$folder/linux-aarch64/runtime" \
  --only-binary :all: --python-version "$python_version" "${for_aarch64[@]}" "iree-base-runtime==$iree_version"
install win-64 "" --platform win_amd64 colorama
