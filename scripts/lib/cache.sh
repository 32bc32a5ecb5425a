# shellcheck shell=bash
# Keeps what was fetched from package registries.

# shellcheck source=scripts/lib/build.sh
source "${BASH_SOURCE[0]%/*}/build.sh"

cache=$(realpath -m "${XDG_CACHE_HOME:-${HOME:-}/.cache}/osc-ucx")

# cached NAME COMMAND...: sets `cached` to a directory that COMMAND has filled, run in it once for all callers.
# Other arguments get another directory. Call it under `set -e`, and not as a condition.
cached() {
    local key
    key=$(cksum <<<"${*:2}")
    cached=$cache/$1-${key%% *}
    [[ ! -e $cached/.complete ]] || return 0
    mkdir -p "${cached%/*}"
    (
        flock 9
        [[ ! -e $cached/.complete ]] || exit 0
        echo "${0##*/}: fetching $1 into $cached" >&2
        umask 022
        rm -rf --one-file-system "$cached"
        mkdir "$cached"
        cd "$cached" || exit
        "${@:2}" </dev/null >&2 9>&-
        touch "$cached/.complete"
    ) 9>"$cached.lock"
}

# conda_packages [OPTION...] PACKAGE...: makes the working directory an environment with these from conda-forge.
conda_packages() {
    command -v micromamba >/dev/null || die "micromamba is not on PATH: this takes packages from conda-forge"
    mkdir conda-meta
    touch conda-meta/history
    micromamba install --quiet --yes --prefix "$PWD" --override-channels --channel conda-forge "$@"
}
