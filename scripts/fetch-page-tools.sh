#!/usr/bin/env bash
# Puts what checks the page of `skewbench report` into node_modules/: TypeScript, Biome and Puppeteer's driver.
# The browsers are the system's own.
set -euo pipefail
cd "$(dirname "$0")/.."

if ! command -v npm >/dev/null; then
    echo "error: there is no npm. Install Node.js 20 or later." >&2
    exit 1
fi
npm ci --ignore-scripts --no-audit --no-fund
