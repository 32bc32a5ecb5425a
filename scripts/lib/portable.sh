# shellcheck shell=bash disable=SC2034 # Its callers read the variables that it sets.
# Builds for x86_64 or aarch64 so that the result needs only glibc 2.28, that of RHEL 8.

# shellcheck source=scripts/lib/debian.sh
source "${BASH_SOURCE[0]%/*}/debian.sh"
# shellcheck source=scripts/lib/packages.sh
source "${BASH_SOURCE[0]%/*}/packages.sh"

OLDEST_GLIBC=2.28
OLDEST_UCX=1.12.1
# For another architecture. Its standard library must be of the compiler's own version.
CROSS_RUST=1.90.0
declare -A DEBIAN_ARCHITECTURES=([x86_64]=amd64 [aarch64]=arm64)
declare -A ELF_MACHINES=([x86_64]=X86-64 [aarch64]=AArch64)
declare -A CONDA_PLATFORMS=([x86_64]=linux-64 [aarch64]=linux-aarch64)

# find_portable_tools ARCHITECTURE: sets `sysroot` to the old glibc, `debian_tree` to Debian 12's Open MPI and UCX,
# and `portable_cc` to a C compiler that links against these.
find_portable_tools() {
    local architecture=${DEBIAN_ARCHITECTURES[$1]} platform=${CONDA_PLATFORMS[$1]}
    if [[ $1 == "$(uname -m)" ]]; then
        need_packages build-essential libclang-dev
    else
        need_packages build-essential libclang-dev "gcc-${1/_/-}-linux-gnu" "libc6-dev-$architecture-cross"
    fi
    cached "portable/glibc-$1" conda_packages --no-deps "sysroot_$platform=$OLDEST_GLIBC" "kernel-headers_$platform=4.18"
    sysroot=$cached/$1-conda-linux-gnu/sysroot
    cached "portable/debian-$1" unpack_debian bookworm "$architecture" \
        bash coreutils grep sed libc-bin openmpi-bin libopenmpi-dev libucx-dev
    debian_tree=$cached
    export PORTABLE_ARCHITECTURE=$1 PORTABLE_SYSROOT=$sysroot PORTABLE_CACHE=$cache
    portable_cc=$root/scripts/lib/portable-cc
}

# old_ucx TREE: the oldest UCX's headers, which suit any architecture, and the libraries of TREE.
# A UCX warns in every job whose component was built with newer headers.
old_ucx() {
    conda_packages --no-deps "ucx=$OLDEST_UCX"
    rm -r lib
    ln -s "$1/usr/lib" lib
}

# build_portable ARCHITECTURE: sets `library` and `command` to the files that it builds.
build_portable() {
    local triple=$1-unknown-linux-gnu
    find_portable_tools "$1"
    (
        if [[ $1 != "$(uname -m)" ]]; then
            cached portable/rust conda_packages --no-deps \
                {rust,"rust-std-$(uname -m)-unknown-linux-gnu","rust-std-$triple"}="$CROSS_RUST"
            PATH=$cached/bin:$PATH
        fi
        # With --target these flags leave the build's own tools alone, so it shares those with the usual build.
        export PATH=${portable_cc%/*}:$PATH RUSTFLAGS="${RUSTFLAGS:-} -Clinker=${portable_cc##*/}"
        export BINDGEN_EXTRA_CLANG_ARGS="--sysroot=${debian_tree@Q}"
        cached "portable/ucx-$1" old_ucx "$debian_tree"
        export OSC_UCX_WITH_OMPI=$debian_tree/usr/lib/$1-linux-gnu/openmpi OSC_UCX_WITH_UCX=$cached
        cargo_build --target "$triple" -p osc-ucx -p osc-cli -p osc-check
    )
    library=$target/$triple/release/libosc_ucx.so command=$target/$triple/release/osc-ucx
}

# check_portable FILE ARCHITECTURE: it asks for no newer glibc, and looks for no library in a directory of this machine.
check_portable() {
    local newest paths
    [[ $(readelf --file-header "$1") == *"${ELF_MACHINES[$2]}"* ]] || die "$1 is not built for $2"
    newest=$(readelf --wide --version-info "$1" | sed -n 's/.*Name: GLIBC_\([^ ]*\).*/\1/p' | sort -V | tail -n 1)
    [[ $newest ]] || die "$1 does not link glibc"
    sort -CV <<<"$newest"$'\n'"$OLDEST_GLIBC" || die "$1 needs glibc $newest, which is newer than $OLDEST_GLIBC"
    paths=$(readelf --wide --dynamic "$1" | sed -n 's/.*Library r\(un\)\?path: \[\(.*\)\]/:\2/p')
    [[ $paths != *:/* ]] || die "$1 looks for libraries in ${paths#:}"
}
