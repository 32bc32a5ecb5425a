# shellcheck shell=bash
# Keeps a current copy of the component under target/hosts for each Open MPI, and points Open MPI at it.

# shellcheck source=scripts/lib/build.sh
source "${BASH_SOURCE[0]%/*}/build.sh"

# Sets stage and the host_* variables for the Open MPI that LAUNCHER belongs to.
find_host() {
    local launcher key
    launcher=$(realpath "$1")
    key=$(cksum <<<"$root $launcher ${OSC_UCX_WITH_UCX:-} ${OSC_UCX_LIBRARY:+$(realpath -m "$OSC_UCX_LIBRARY")}")
    stage=$target/hosts/${key%% *}
    if [[ ! $stage/host.sh -nt $launcher || ${BASH_SOURCE[0]} -nt $stage/host.sh ]]; then
        local facts
        facts=$(describe_host "$launcher") || exit
        mkdir -p "$stage/components"
        echo "$facts" >"$stage/host.sh.$$" && mv -f "$stage/host.sh.$$" "$stage/host.sh"
    fi
    host_prefix='' host_components='' host_settings='' host_pmix_components='' host_line='' host_info='' host_hooks=''
    # shellcheck source=/dev/null
    source "$stage/host.sh"
}

# ask_host OMPI_INFO COMPONENT_PATH [OPTION...]: runs it without the caller's parameters.
ask_host() (
    unset "${!OMPI_MCA_@}"
    OMPI_MCA_mca_base_component_path=$2 OMPI_MCA_mca_base_component_show_load_errors=1 "$1" --parsable "${@:3}"
)

describe_host() {
    local info=${1%/*}/ompi_info paths version pmix hooks
    [[ -x $info ]] || die "$1 is not Open MPI's: put the bin directory of Open MPI 4.1 or 5.0 first on PATH"
    version=$("$info" --version) || die "$info does not run"
    [[ $version =~ v(4\.1|5\.0)\. ]] || die "${version%%$'\n'*} is not supported: use Open MPI 4.1 or 5.0"
    printf 'host_line=%q\n' "${BASH_REMATCH[1]}"
    paths=$("$info" --parsable --path all)
    path() { sed -n "/^path:$1:/{s///p;q}" <<<"$paths"; }
    pmix=$(ldd "$info" | sed -n 's/.*libpmix\.so.* => \(.*\) (0x.*/\1/p')
    pmix=${pmix:+$(dirname "$(realpath "$pmix")")/pmix}
    [[ -d $pmix ]] || pmix=
    printf 'host_prefix=%q\nhost_components=%q\nhost_settings=%q\nhost_pmix_components=%q\n' \
        "$(path prefix)" "$(path pkglibdir)" "$(path sysconfdir)/openmpi-mca-params.conf" "$pmix"
    hooks=$(ask_host "$info" "$(path pkglibdir)" 2>/dev/null | sed -n 's/^mca:hook:\([^:]*\):version:"\?mca:.*/\1/p')
    printf 'host_info=%q\nhost_hooks=%q\n' "$info" "${hooks//$'\n'/ }"
}

# Whether no file that went into the staged library has changed since its build began.
stage_is_current() {
    local file inputs
    [[ -e $stage/libosc_ucx.so && -e $stage/inputs ]] || return 1
    mapfile -t inputs <"$stage/inputs"
    for file in "${inputs[@]}"; do
        [[ -e $file && ! $file -nt $stage/inputs ]] || return 1
    done
}

build_stage() {
    stage_is_current && return
    local rule
    touch "$stage/started"
    (
        # A system Open MPI builds as plain `cargo build` does. Another one may bring its own UCX.
        [[ $host_prefix == /usr ]] || export OSC_UCX_WITH_OMPI=$host_prefix
        if [[ $host_prefix != /usr && -e $host_prefix/include/ucp/api/ucp.h ]]; then
            export OSC_UCX_WITH_UCX=${OSC_UCX_WITH_UCX:-$host_prefix}
        fi
        cargo_build -p osc-ucx
    ) || exit
    stage_library "$target/release/libosc_ucx.so"
    # shellcheck disable=SC2162 # The rule escapes spaces with backslashes.
    read -a rule <"$target/release/libosc_ucx.d"
    # Generated files change with every build for another host.
    printf '%s\n' "${rule[@]:1}" "$root"/Cargo.{toml,lock} "$root"/{,osc-ucx/}*/Cargo.toml | grep -vF "$target/" >"$stage/inputs.new"
    touch -r "$stage/started" "$stage/inputs.new"
    mv -f "$stage/inputs.new" "$stage/inputs"
}

stage_library() {
    replace_file "$1" "$stage/libosc_ucx.so" || exit
    rm -f "$stage/loads"
}

link_components() {
    local name link names=(osc_ucx hook_ucxrs)
    [[ $host_line == 4.1 ]] || names=(osc_ucxrs hook_ucxrs)
    for name in "${names[@]}"; do
        link=$stage/components/mca_$name.so
        # Another run may make the link at the same moment.
        [[ -L $link ]] || { mkdir -p "${link%/*}" && ln -s ../libosc_ucx.so "$link" 2>/dev/null; } || [[ -L $link ]] ||
            die "cannot make $link"
    done
}

update_stage() {
    local staged=$stage/libosc_ucx.so
    if [[ ${OSC_UCX_LIBRARY:-} ]]; then
        [[ -f $OSC_UCX_LIBRARY ]] || die "OSC_UCX_LIBRARY names no file: $OSC_UCX_LIBRARY"
        [[ ! $OSC_UCX_LIBRARY -nt $staged && ! $OSC_UCX_LIBRARY -ot $staged ]] || stage_library "$OSC_UCX_LIBRARY"
    elif stage_is_current; then
        :
    elif [[ -e $staged ]] && ! find_cargo >/dev/null; then
        echo "${0##*/}: the sources have changed, but cargo is not on PATH: using the last build" >&2
    else
        with_build_lock build_stage
    fi
    link_components
}

# Says why the staged library does not load, since Open MPI may not. The job goes on: its ranks may find other libraries.
check_stage() {
    [[ ! -e $stage/loads ]] || return 0
    local listing reason
    listing=$(ask_host "$host_info" "$stage/components:$host_components" --level 9 --param osc all 2>&1) || true
    if [[ $listing == *:param:osc_ucx_route:* || $listing == *:param:osc_ucxrs_route:* ]]; then
        touch "$stage/loads" 2>/dev/null || true
    else
        reason=$(sed -n '/unable to open mca_osc_ucx/{s/.*unable to open [^ ]* //;s/ (ignored)$//;p;q}' <<<"$listing")
        echo "${0##*/}: Open MPI $host_line cannot load ${OSC_UCX_LIBRARY:-$stage/libosc_ucx.so}:" \
            "${reason:-it finds no osc-ucx component there}" >&2
    fi
}

PARAMETER_LINE='^([a-z0-9_]+)[[:space:]]*=[[:space:]]*(.*)'

# configured NAME FILES: sets `configured` to that MCA parameter, given the parameter files (comma-separated).
configured() {
    local file files line variable=OMPI_MCA_$1
    configured=${!variable:-}
    IFS=, read -ra files <<<"${2:-${HOME:-}/.openmpi/mca-params.conf,$host_settings}"
    for file in "${files[@]}"; do
        [[ ! $configured && -f $file && -r $file ]] || continue
        while read -r line || [[ $line ]]; do
            [[ $line != "$1"[[:space:]=]* || ! $line =~ $PARAMETER_LINE ]] || configured=${BASH_REMATCH[2]}
        done <"$file"
    done
}

# Exports what makes Open MPI load and select the staged component, given the parameter files in FILES.
export_stage() {
    configured mca_base_component_path "$1"
    # The old name would win.
    local path=${OMPI_MCA_mca_component_path:-${configured:-$host_components:${HOME:-}/.openmpi/components}}
    unset OMPI_MCA_mca_component_path
    export OMPI_MCA_mca_base_component_path=$stage/components:$path OMPI_MCA_osc=${OMPI_MCA_osc-ucx}
    # Open MPI 5 would hand the same path to PMIx, which warns of every file in it.
    [[ $host_line == 4.1 ]] || export PMIX_MCA_mca_base_component_path=${PMIX_MCA_mca_base_component_path-$host_pmix_components}
}

# Makes MPI_Init fail in any rank, on any host, that does not load the staged library. The name `ucx` would quietly
# select the stock component there, but Open MPI insists on every hook that is named, and only this library has ucxrs.
require_stage() {
    local hook hooks=
    configured hook "$1"
    if [[ $configured && $configured != ^* ]]; then
        hooks=$configured,
    else
        for hook in $host_hooks; do
            [[ ,${configured#^}, == *,"$hook",* ]] || hooks+=$hook,
        done
    fi
    export OMPI_MCA_hook=${hooks}ucxrs
}
