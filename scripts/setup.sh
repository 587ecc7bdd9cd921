#!/usr/bin/env bash
# Usage: setup.sh [--ci | --programs]
# Installs what the build lacks, and nothing else. --ci adds the linters, shells, two browsers, and what fetches and checks the vendors' tools.
# --programs adds what `record` is tested on and measured beside.
set -euo pipefail
# shellcheck source=scripts/find-mpi.sh
source "$(dirname "$0")/find-mpi.sh"

ci=false programs=false
case $* in
'') ;;
--ci) ci=true ;;
--programs) programs=true ;;
*) echo "usage: $0 [--ci | --programs]" >&2 && exit 2 ;;
esac

fail() {
    printf '%s\n' "error: $1" "${@:2}" >&2
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

libclang_in() {
    local folder
    for folder; do
        if compgen -G "$folder/libclang.so*" || compgen -G "$folder/libclang-[0-9]*.so*"; then
            return
        fi
    done >/dev/null
    return 1
}

# Looks where bindgen does.
have_libclang() {
    local folders
    if [[ -n ${LIBCLANG_PATH:-} ]]; then
        [[ -f $LIBCLANG_PATH ]] || libclang_in "$LIBCLANG_PATH" ||
            fail "LIBCLANG_PATH is $LIBCLANG_PATH, which holds no libclang. Correct it or unset it."
        return 0
    fi
    IFS=: read -ra folders <<<"${LD_LIBRARY_PATH:-}:${LIBRARY_PATH:-}"
    if have llvm-config; then folders+=("$(llvm-config --libdir)"); fi
    libclang_in "${folders[@]}" && return
    # Distributions package the library apart from the headers that it cannot parse C without.
    libclang_in /usr{,/local}/lib*{,/*,/*/*} /usr/local/llvm*/lib* && {
        compgen -G '/usr/lib*/clang/*/include/stddef.h' ||
            compgen -G '/usr/*/*/lib*/clang/*/include/stddef.h' ||
            compgen -G '/usr/local/lib*/clang/*/include/stddef.h'
    } >/dev/null
}

have_mpi() {
    if find_mpi; then
        # Debian ships Open MPI's wrapper apart from its headers.
        [[ $mpi_origin != PATH ]] || mpi_header >/dev/null
    elif [[ $mpi_origin == PATH ]]; then
        return 1
    else
        # Installing another MPI would not mend the one that was asked for.
        fail_without_mpi
    fi
}

need() {
    missing+=${missing:+, }$1
    packages+=("${@:2}")
}

find_missing() {
    missing=
    packages=()
    cc -E - <<<'#include <stdio.h>' &>/dev/null || need 'a C compiler' gcc libc6-dev
    have make || need make make
    have pkg-config || need pkg-config pkg-config
    have_mpi || need 'an MPI with its headers' libopenmpi-dev openmpi-bin
    have_libclang || need libclang clang libclang-dev
    if $programs; then
        have gfortran || need 'a Fortran compiler' gfortran
        { have mpicc.mpich && have mpirun.mpich; } || need MPICH mpich libmpich-dev
        have lmp || need LAMMPS lammps
        have hpcc || need HPCC hpcc
        have eztrace || need EZTrace eztrace
    fi
    if $ci; then
        have shellcheck || need shellcheck shellcheck
        have tc || need iproute2 iproute2
        have zsh || need zsh zsh
        have fish || need fish fish
        have c++ || need 'a C++ compiler' g++
        python3 -m pip --version &>/dev/null || need pip python3-pip
        python3 -c 'import ensurepip' &>/dev/null || need "Python's venv" python3-venv
        { pkg-config --atleast-version 3 otf2 && have otf2-print; } &>/dev/null ||
            need 'OTF2 3' libopen-trace-format2-dev otf2-tools
        have npm || need Node.js nodejs npm
        have chromium || have chromium-browser || have google-chrome || need Chromium chromium
        have firefox-esr || have firefox || need Firefox firefox-esr
    fi
}

explain() {
    fail "missing: $missing. $1" \
        "On Debian or Ubuntu, an administrator can run:" \
        "    apt-get update && apt-get install ${packages[*]}" \
        "On a cluster, load the modules that provide them, or set MPI_HOME and LIBCLANG_PATH."
}

install_missing() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
    have apt-get || explain "This machine has no apt-get to install with."
    if [[ $(id -u) != 0 ]]; then
        sudo -n true &>/dev/null || explain "Installing takes root, or sudo without a password."
        apt=(sudo -n "${apt[@]}")
    fi
    echo "Installing $missing: ${packages[*]}" >&2
    # One unreachable source fails the update, though the others may have all that is needed.
    "${apt[@]}" update >&2 || echo "warning: apt-get update failed; trying the lists at hand." >&2
    "${apt[@]}" install -y --no-install-recommends "${packages[@]}" >&2 </dev/null ||
        explain "apt-get failed, for the reason above."
    find_missing
    [[ -z $missing ]] || explain "apt-get succeeded, so check that PATH leads to what it installed."
}

need_component() {
    cargo "$1" --version &>/dev/null || { have rustup && rustup component add "$2"; } ||
        fail "missing: $2. Add it to your Rust toolchain: rustup component add $2"
}

have cargo || fail "missing: Rust. Install it (https://rustup.rs), or put cargo on PATH."
find_missing
[[ -z $missing ]] || install_missing
if $ci; then
    need_component fmt rustfmt
    need_component clippy clippy
fi
