#!/usr/bin/env bash
# Installs PyTorch into target/pytorch/, for `make test-real`.
set -euo pipefail
cd "$(dirname "$0")/.."

prefix=$PWD/target/pytorch
[[ ! -e $prefix/installed ]] || exit 0
rm -rf "$prefix"

# conda-forge has a build for the CPU alone. PyPI's brings some gigabytes of CUDA libraries with it.
conda=$(command -v micromamba || command -v mamba || command -v conda || true)
if [[ -n $conda ]]; then
    "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge pytorch-cpu
else
    python3 -m venv "$prefix"
    "$prefix/bin/pip" install --quiet --disable-pip-version-check torch numpy
fi
touch "$prefix/installed"
