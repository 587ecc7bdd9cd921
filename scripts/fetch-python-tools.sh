#!/usr/bin/env bash
# Installs what scripts/test-python.sh needs, into target/python/tools/.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=${CARGO_TARGET_DIR:-target}/python/tools
[[ -x $tools/bin/pip ]] || python3 -m venv "$tools"
"$tools/bin/pip" install --quiet --disable-pip-version-check --no-compile -r python/requirements-test.txt
# Its reader needs only protobuf, which perfetto brings. Its other tools need Jupyter.
"$tools/bin/pip" install --quiet --disable-pip-version-check --no-compile --no-deps mlc-chakra==1.0.0
