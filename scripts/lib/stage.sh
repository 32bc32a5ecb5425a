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
    if [[ ! $stage/host.sh -nt $launcher ]]; then
        local facts
        facts=$(describe_host "$launcher") || exit
        mkdir -p "$stage/components"
        echo "$facts" >"$stage/host.sh.$$" && mv -f "$stage/host.sh.$$" "$stage/host.sh"
    fi
    host_prefix='' host_components='' host_settings='' host_pmix_components='' host_line=''
    # shellcheck source=/dev/null
    source "$stage/host.sh"
}

describe_host() {
    local info=${1%/*}/ompi_info paths version pmix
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
    printf '%s\n' "${rule[@]:1}" "$root"/Cargo.{toml,lock} "$root"/*/Cargo.toml | grep -vF "$target/" >"$stage/inputs.new"
    touch -r "$stage/started" "$stage/inputs.new"
    mv -f "$stage/inputs.new" "$stage/inputs"
}

stage_library() {
    local name names=(osc_ucx)
    [[ $host_line == 4.1 ]] || names=(osc_ucxrs hook_ucxrs)
    replace_file "$1" "$stage/libosc_ucx.so" || exit
    for name in "${names[@]}"; do
        # Another run may make the link at the same moment.
        ln -s ../libosc_ucx.so "$stage/components/mca_$name.so" 2>/dev/null || [[ -L $stage/components/mca_$name.so ]] || exit
    done
}

update_stage() {
    local staged=$stage/libosc_ucx.so
    if [[ ${OSC_UCX_LIBRARY:-} ]]; then
        [[ -f $OSC_UCX_LIBRARY ]] || die "OSC_UCX_LIBRARY names no file: $OSC_UCX_LIBRARY"
        [[ ! $OSC_UCX_LIBRARY -nt $staged && ! $OSC_UCX_LIBRARY -ot $staged ]] || stage_library "$OSC_UCX_LIBRARY"
    elif stage_is_current; then
        return
    elif [[ -e $staged ]] && ! find_cargo >/dev/null; then
        echo "${0##*/}: the sources have changed, but cargo is not on PATH: using the last build" >&2
    else
        with_build_lock build_stage
    fi
}

# Prints the component path that Open MPI would use, given the parameter files in FILES (comma-separated).
configured_component_path() {
    local file files found=${OMPI_MCA_mca_base_component_path:-}
    IFS=, read -ra files <<<"${1:-${HOME:-}/.openmpi/mca-params.conf,$host_settings}"
    for file in "${files[@]}"; do
        [[ $found || ! -r $file ]] ||
            found=$(sed -n 's/^\s*mca_base_component_path\s*=\s*\(.*\S\)\s*$/\1/p' "$file" | tail -n 1)
    done
    echo "${found:-$host_components:${HOME:-}/.openmpi/components}"
}

# Exports what makes Open MPI load and select the staged component, given the parameter files in FILES.
export_stage() {
    OMPI_MCA_mca_base_component_path=$stage/components:$(configured_component_path "$1")
    export OMPI_MCA_mca_base_component_path OMPI_MCA_osc=${OMPI_MCA_osc-ucx}
    # Open MPI 5 would hand the same path to PMIx, which warns of every file in it.
    [[ $host_line == 4.1 ]] || export PMIX_MCA_mca_base_component_path=${PMIX_MCA_mca_base_component_path-$host_pmix_components}
}
