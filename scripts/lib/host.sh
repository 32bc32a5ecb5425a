# shellcheck shell=bash disable=SC2034 # The host_* variables are printed by name.
# Asks an Open MPI what it is, and how it can load the component. osc-ucx/cli/src/ompi.rs does so for the installer.

SUPPORTED='Open MPI 4.0, 4.1, 5.0 or 6'

# ask_host OMPI_INFO COMPONENT_PATH [OPTION...]: runs it without the caller's parameters.
ask_host() (
    unset "${!OMPI_MCA_@}"
    OMPI_MCA_mca_base_component_path=$2 OMPI_MCA_mca_base_component_show_load_errors=1 "$1" --parsable "${@:3}"
)

# linked_library FILE NAME: prints the real path of the library NAME.so that FILE loads, or nothing.
linked_library() {
    ldd "$1" 2>/dev/null | sed -n "/^\s*$2\.so.* => \(.*\) (0x.*/{s//\1/p;q}" | xargs -r -d '\n' realpath
}

# Prints assignments to these variables, for the Open MPI that LAUNCHER belongs to:
#   host_line        its release line, such as 4.1
#   host_loading     how it gets the component: `replace`, as a file in place of the stock one; `beside`, as ucxrs
#                    beside a built-in stock one; `alias`, as ucxrs with a hook that makes ucx select it; or `preload`
#   host_libmpi, host_libucp    the libraries that it loads; it may load no UCX
#   host_prefix, host_components, host_settings, host_pmix_components, host_info, host_hooks
describe_host() {
    local info=${1%/*}/ompi_info version paths listing name pmix
    [[ -x $info ]] || die "$1 is not Open MPI's: put the bin directory of $SUPPORTED first on PATH"
    version=$("$info" --version) || die "$info does not run"
    [[ $version =~ v(4\.[01]|5\.0|6\.[0-9]+)\. ]] || die "${version%%$'\n'*} is not supported: use $SUPPORTED"
    host_line=${BASH_REMATCH[1]} host_info=$(realpath "$info")
    path() { sed -n "/^path:$1:/{s///p;q}" <<<"$paths"; }
    paths=$("$host_info" --parsable --path all)
    # In a moved tree, such as a wheel, only mpirun may know where it is now.
    [[ $(path bindir)/ompi_info -ef $info ]] || paths=$(OPAL_PREFIX=${host_info%/*/*} "$host_info" --parsable --path all)
    host_prefix=$(path prefix) host_components=$(path pkglibdir)
    host_settings=$(path sysconfdir)/openmpi-mca-params.conf
    find_host_libraries
    pmix=$(linked_library "$host_info" libpmix)
    host_pmix_components=${pmix:+${pmix%/*}/pmix}
    [[ -d $host_pmix_components ]] || host_pmix_components=
    listing=$(ask_host "$host_info" "$host_components" 2>/dev/null)
    host_hooks=$(sed -n 's/^mca:hook:\([^:]*\):version:"\?mca:.*/\1/p' <<<"$listing" | xargs)
    choose_loading "$listing"
    for name in host_{line,loading,libmpi,libucp,prefix,components,settings,pmix_components,info,hooks}; do
        printf '%s=%q\n' "$name" "${!name}"
    done
}

find_host_libraries() {
    local core
    host_libmpi=$(linked_library "$host_info" libmpi)
    # From version 6 on, ompi_info links only the core, and libmpi lies beside that.
    core=$(linked_library "$host_info" libopen_mpi)
    [[ $host_libmpi || ! $core ]] || host_libmpi=$(realpath "${core%/*}/libmpi.so.40")
    [[ -e $host_libmpi ]] || die "the Open MPI in $host_prefix has no shared libmpi: rebuild it with --enable-shared"
    host_libucp=$(linked_library "$host_libmpi" libucp)
    [[ $host_libucp ]] || host_libucp=$(linked_library "$host_components/mca_pml_ucx.so" libucp)
}

# choose_loading OUTPUT_OF_OMPI_INFO
choose_loading() {
    if [[ $1 == *option:dlopen:no* ]]; then
        # A preloaded library can only take the place of a component that the host has.
        [[ $1 == *mca:osc:ucx:version:* ]] ||
            die "the Open MPI in $host_prefix has neither dlopen nor an osc/ucx to replace: rebuild it with either"
        host_loading=preload
    elif [[ $host_line != 4.* ]]; then
        host_loading='alias'
    elif grep -qF mca_osc_ucx_component "$host_libmpi"; then
        host_loading=beside
    else
        host_loading=replace
    fi
}

# Prints the variables that make cargo build against this Open MPI and its UCX, one on each line.
host_build_variables() {
    local prefix
    # A system Open MPI builds as plain `cargo build` does.
    [[ $host_prefix == /usr ]] || echo "OSC_UCX_WITH_OMPI=$host_prefix"
    [[ ! ${OSC_UCX_WITH_UCX:-} ]] || return 0
    # The UCX that it loads comes before pkg-config's, whose ucx.pc names the old place in a moved tree.
    for prefix in "${host_libucp%/*/*}" "${host_libucp%/*/*/*}" "$host_prefix"; do
        [[ $prefix && -e $prefix/include/ucp/api/ucp.h ]] || continue
        [[ $prefix == /usr ]] || echo "OSC_UCX_WITH_UCX=$prefix"
        return 0
    done
}
