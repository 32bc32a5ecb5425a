# shellcheck shell=bash disable=SC2154,SC2034 # Variables are shared with `run` and the cases.
# What the cases share. Each runs under `set -e`, in an empty directory of its own.

# Builds the archive and the test program. Sets `unpacked`, `library`, `ours` (its name in a selection) and the host_* variables.
set_up() {
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 UCX_NET_DEVICES=lo OMPI_MCA_btl_tcp_if_include=lo
    chmod 755 "$work"
    find_host "$(type -P mpirun || echo mpirun)"
    host_has_stock=$(ask_host "$host_info" "$host_components" 2>/dev/null | sed -n '/^mca:osc:ucx:version/p')
    own_selection ucx && ours=$own_selection
    "$root/scripts/package" "$work/dist" >/dev/null 2>"$work/log" || { cat "$work/log" && return 1; }
    tar -C "$work" -xf "$work"/dist/*.tar.gz
    unpacked=$(echo "$work"/osc-ucx-*)
    library=$unpacked/lib/libosc_ucx.so
    unset OSC_UCX_LIBRARY OSC_UCX_WITH_UCX DESTDIR
    OMPI_CC=cc mpicc -Wall -Wextra -Werror "$here/served.c" -o "$work/served" -Wl,-rpath,"$host_prefix/lib" || return
    echo 'int not_a_component;' | cc -shared -x c - -o "$work/broken.so"
}

fail() {
    echo "$*"
    exit 1
}

skip() {
    echo "$*"
    exit 77
}

install() { "$unpacked/install" "$@"; }
doctor() { "$unpacked/bin/osc-ucx" doctor "$@"; }
job() { timeout -k 5 60 "${launcher:-mpirun}" -n 2 --oversubscribe "$@" "$work/served"; }

# served_by WHO [OPTION...]: plain mpirun runs the program on that component, and prints nothing else.
served_by() {
    local output
    output=$(job "${@:2}" 2>&1) || fail "mpirun ${*:2} failed: $output"
    [[ $output == "$1" ]] || fail "mpirun ${*:2} printed '$output', not '$1'"
}

# stock_serves [OPTION...]: plain mpirun runs the program on the stock component, if this Open MPI has one.
stock_serves() {
    # The two parameters let it run with no RDMA device.
    [[ ! $host_has_stock ]] ||
        served_by stock --mca osc ucx --mca opal_common_ucx_tls any --mca opal_common_ucx_devices any "$@"
}

# says PATTERN COMMAND...: it succeeds, and its output matches.
says() {
    local output
    output=$("${@:2}" 2>&1) || fail "${*:2} failed: $output"
    [[ $output =~ $1 ]] || fail "${*:2} did not say '$1': $output"
}

# fails_with PATTERN COMMAND...: it fails, and its output, left in `output`, matches.
fails_with() {
    ! output=$("${@:2}" 2>&1) || fail "${*:2} succeeded: $output"
    [[ $output =~ $1 ]] || fail "${*:2} did not say '$1': $output"
}

# prefix_named NAME: prints a prefix with that odd name, less the spaces that LD_PRELOAD cannot hold.
prefix_named() {
    if [[ $host_loading == preload ]]; then echo "$PWD/${1// /}"; else echo "$PWD/$1"; fi
}

# Lists every file under DIRECTORY with its mode and content.
snapshot() {
    (cd "$1" && find . -printf '%p %y %m %l\n' -type f -exec cksum {} + | sort)
}

# Sends all changes under DIRECTORY to ./upper until the test ends.
overlay() {
    [[ $INSTALL_TEST_ISOLATED ]] || skip "it needs a private mount namespace"
    mkdir -p "upper$1" "lower$1" "scratch$1"
    mount --bind "$1" "lower$1" || skip "it needs to mount"
    mount -t overlay overlay -o "lowerdir=$PWD/lower$1,upperdir=$PWD/upper$1,workdir=$PWD/scratch$1" "$1" ||
        { umount "lower$1" && skip "it needs overlayfs"; }
    mounts+=("$1" "$PWD/lower$1")
    trap 'umount --lazy "${mounts[@]}"' EXIT
    touch "$host_components" 2>/dev/null || skip "it needs the right to write to Open MPI"
}

# Open MPI's prefix is as it was before `overlay`: the same files, bytes, modes, owners and times.
host_is_unchanged() {
    local file format
    while IFS= read -r -d '' file; do
        format='%F %a %u %g'
        [[ -d upper$file ]] || format+=' %Y'
        [[ $(stat -c "$format" "upper$file") == "$(stat -c "$format" "lower$file")" ]] || fail "$file differs"
        [[ ! -f upper$file ]] || cmp "upper$file" "lower$file"
    done < <(find "upper$host_prefix" -mindepth 1 -printf "$host_prefix/%P\0")
}

as_nobody() {
    setpriv --reuid=65534 --regid=65534 --clear-groups true 2>/dev/null || skip "it needs root, to become another user"
    chmod 777 .
    HOME=$PWD setpriv --reuid=65534 --regid=65534 --clear-groups "$@"
}
