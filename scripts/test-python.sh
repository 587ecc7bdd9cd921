#!/usr/bin/env bash
# Lints and tests the Python package, and reads the exports with pyarrow, Chakra and Perfetto's schema.
# It needs target/debug/skewbench, which `cargo test` builds.
set -euo pipefail
cd "$(dirname "$0")/.."

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
tools=$target/python/tools

if [[ ! -x $tools/bin/maturin ]]; then
    echo "error: there is no maturin in $tools. Run scripts/fetch-python-tools.sh." >&2
    exit 1
fi

export PATH=$tools/bin:$PATH SKEWBENCH=$target/debug/skewbench PYTHONDONTWRITEBYTECODE=1
ruff format --check --quiet python examples tests
ruff check --quiet python examples tests
mypy

# The dev profile shares most dependencies with `cargo test`.
rm -rf "$target/python/wheel"
maturin build --quiet --profile dev --config profile.dev.package.skewbench.opt-level=0 \
    --compatibility linux --auditwheel skip --out "$target/python/wheel"
pip install --quiet --disable-pip-version-check --no-deps --force-reinstall "$target"/python/wheel/*.whl
pytest --quiet
