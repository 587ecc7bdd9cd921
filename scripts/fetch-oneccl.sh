#!/usr/bin/env bash
# Puts oneCCL's CPU build and its C header into target/oneccl/, for tests/proxy_oneccl.rs.
# Where that cannot be done it says why and succeeds, and those tests are ignored.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly version=2022.2.0 home=target/oneccl

skip() {
    echo "warning: oneCCL was not fetched, so its tests will be ignored: $1" >&2
    exit 0
}

[[ ! -e $home/version || $(<"$home/version") != "$version" ]] || exit 0
python3 -m pip --version &>/dev/null || skip "there is no python3 with pip."
rm -rf "$home"
mkdir -p "$home/wheels"
trap 'rm -rf "$home/wheels"' EXIT
# Installed as they are, the wheels would bring a SYCL runtime and overwrite each other's files.
python3 -m pip download --quiet --disable-pip-version-check --no-deps --only-binary :all: --dest "$home/wheels" \
    oneccl{,-cpu,-devel}=="$version" || skip "pip failed, for the reason above."
scripts/unpack-wheel.sh "$home"/wheels/oneccl-*.whl "$home" lib/libccl.so.2 lib/libccl_legacy_cpu.so
scripts/unpack-wheel.sh "$home"/wheels/oneccl_cpu-*.whl "$home" lib/libccl.so.1
scripts/unpack-wheel.sh "$home"/wheels/oneccl_devel-*.whl "$home" include/oneapi/ccl.h 'include/oneapi/ccl/v2/*'
echo "$version" >"$home/version"
