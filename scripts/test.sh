#!/usr/bin/env bash
# Usage: test.sh cargo test [FLAG...]
# Runs that command, then those tests that it ignored whose needs this machine meets, and the Python package's.
# A test gives its need as its reason to be ignored, and `meets` knows every such reason.
set -euo pipefail
cd "$(dirname "$0")/.."
readonly cargo_test=$*

have() {
    command -v "$1"
}

has_header() {
    c++ -E -x c++ -D__HIP_PLATFORM_AMD__ -idirafter target/gpu-tools/include - <<<"#include <$1>"
}

# The loader complains of a library that it cannot preload.
lacks_libraries() {
    local library
    for library in $1; do
        [[ -n $(env LD_PRELOAD="$library" true 2>&1) ]] || return 1
    done
}

meets() {
    case $1 in
    ../shared) [[ -d ../shared ]] ;;
    fish | zsh) have "$1" ;;
    'nsys and Open MPI') have nsys && have ompi_info ;;
    'permission for unshare --time') unshare --time --fork --monotonic=1 true ;;
    'permission for unshare --mount') unshare --mount mount -t tmpfs none /tmp ;;
    'the feature otf2 and otf2-print') [[ $cargo_test == *otf2* ]] && have otf2-print ;;
    'the feature '* | 'make test-real'*) false ;;
    'a machine without '*) lacks_libraries "${1#a machine without }" ;;
    *'.h on CPATH'*) has_header "${1%% *}" ;;
    scripts/fetch-gpu-tools.sh) [[ -e target/gpu-tools/version ]] ;;
    scripts/fetch-oneccl.sh) [[ -e target/oneccl/version ]] ;;
    'c++ and scripts/fetch-oneccl.sh') have c++ && meets scripts/fetch-oneccl.sh ;;
    scripts/fetch-python-tools.sh) [[ -x ${CARGO_TARGET_DIR:-target}/python/tools/bin/maturin ]] ;;
    Chromium) have chromium || have chromium-browser || have google-chrome ;;
    Firefox) have firefox-esr || have firefox ;;
    *', Node.js and scripts/fetch-page-tools.sh') meets "${1%%,*}" && have node && [[ -d node_modules/puppeteer-core ]] ;;
    *) unknown+=("$1") && false ;;
    esac &>/dev/null
}

log=$(mktemp)
trap 'rm -f "$log"' EXIT
status=0 runnable=() ignored=() unknown=()

CARGO_TERM_QUIET=false "$@" | sed -u "w $log" || status=1
while read -r name need; do
    if meets "$need"; then runnable+=("$name"); else ignored+=("$name, which needs $need"); fi
done < <(sed -nE 's/^test (\S+) \.\.\. ignored(, )?(needs )?/\1 /p' "$log")
python=true
if meets scripts/fetch-python-tools.sh; then
    python=scripts/test-python.sh
else
    ignored+=("scripts/test-python.sh, which needs scripts/fetch-python-tools.sh")
fi
# Side by side, since the browsers leave a core idle. Unlike `&`, a pipeline lets Ctrl-C reach both.
{ nice $python &>"$log"; } | { ((${#runnable[@]} == 0)) || "$@" -- --ignored --exact "${runnable[@]}"; } || status=1
cat "$log"

((${#ignored[@]} == 0)) || printf 'ignored: %s\n' "${ignored[@]}"
if ((${#unknown[@]})); then
    printf 'error: a test needs "%s". Add a check for that to scripts/test.sh.\n' "${unknown[@]}" >&2
    status=1
fi
exit $status
