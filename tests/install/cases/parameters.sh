# shellcheck shell=bash disable=SC2154,SC2034 # Variables are shared with support.sh.
# MCA parameters, through scripts/mpirun.

use_checkout() {
    export OSC_UCX_LIBRARY=$library
    launcher=$root/scripts/mpirun
    find_host "$(type -P mpirun)"
    trap 'rm -rf "$stage"' EXIT
}

test_parameters_of_the_stock_component_are_accepted() {
    use_checkout
    local setting options=()
    for setting in osc_ucx_{priority=100,no_locks=1,acc_single_intrinsic=true,enable_nonblocking_accumulate=1} \
        osc_ucx_{enable_wpool_thread_multiple=0,outstanding_ops_flush_threshold=8,backing_directory="$PWD"} \
        opal_common_ucx_{tls=any,devices=any,progress_iterations=10,opal_mem_hooks=0}; do
        options+=(--mca "${setting%%=*}" "${setting#*=}")
    done
    served_by ours "${options[@]}"
}

test_parameters_choose_the_component() {
    use_checkout
    served_by ours --mca osc ucx,sm,rdma
    served_by ours --mca osc ucx,sm,rdma --mca osc_ucx_priority 100 --mca opal_common_ucx_tls any
    served_by ours --mca osc ucx --mca osc_ucx_priority 0
    says 'other$' job --mca osc ucx,sm,rdma --mca osc_ucx_priority 1
    OMPI_MCA_osc=sm says 'other$' job
    served_by ours --mca mca_base_component_path "$host_components"
}

test_parameters_come_from_files_and_synonyms() {
    use_checkout
    local verbose='osc-ucx: rank 0: .*mapped'
    says "$verbose" job --mca osc_ucx_verbose 1
    says "$verbose" job --mca opal_common_ucx_verbose 1
    mkdir .openmpi && echo 'osc_ucx_verbose = 1' >.openmpi/mca-params.conf
    HOME=$PWD says "$verbose" job
    says "$verbose" job --mca mca_base_param_files "$PWD/.openmpi/mca-params.conf"
}

test_parameters_with_bad_values_are_named() {
    use_checkout
    local setting
    for setting in route=fast stall_seconds=soon verbose=loud async_progress=maybe priority=high stream_credit=0; do
        fails_with "osc_ucx_${setting%=*} is '${setting#*=}', but must be" job --mca "osc_ucx_${setting%=*}" "${setting#*=}"
    done
}

# Prints the names of the component's parameters, and leaves all that ompi_info says of them in ./listing.
parameter_names() {
    timeout -k 5 60 "$launcher" -n 1 ompi_info --parsable --level 9 --param osc ucx >listing
    # Early releases of 5.0 add the three parts of the version.
    sed -n '/:osc_ucx_[a-z]*_version:/d; s/^mca:osc:ucx:param:\([a-z_]*\):value:.*/\1/p' listing
}

test_parameters_have_help_and_documentation() {
    use_checkout
    local name names
    names=$(parameter_names)
    [[ $names == *osc_ucx_route* && $names == *osc_ucx_no_locks* ]]
    for name in $names; do
        grep -q ":$name:help:." listing || fail "$name has no help text"
        grep -qE "\`(osc|opal_common)_ucx_${name#*_ucx_}\`" "$root/docs/parameters.md" || fail "$name is not documented"
    done
}
