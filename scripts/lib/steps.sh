# shellcheck shell=bash
# Runs a series of commands to its end, so that one run shows every failure.

failed_steps=()

step() {
    local start=$SECONDS
    echo "== $*"
    "$@" || failed_steps+=("$*")
    echo "== $*: $((SECONDS - start)) s"
}

end_steps() {
    ((${#failed_steps[@]})) || return 0
    printf 'FAILED: %s\n' "${failed_steps[@]}" >&2
    return 1
}
