# shellcheck shell=bash disable=SC2154,SC2034 # Variables are shared with support.sh.
# scripts/mpirun either runs the component, or says that it may not, or fails.

# Lets the stock component run wherever it is selected, so that only the script can tell.
use_checkout_beside_stock() {
    use_checkout
    export OMPI_MCA_opal_common_ucx_tls=any OMPI_MCA_opal_common_ucx_devices=any OMPI_MCA_pml=ob1
    export OMPI_MCA_mpi_yield_when_idle=1
}

# warns_of PATTERN [OPTION...]: the job runs, after one line that matches.
warns_of() {
    local nl=$'\n'
    says "^mpirun: $1[^$nl]*, so another component than osc-ucx may serve the windows$nl(ours|stock|other)$" job "${@:2}"
}

# Debian 13's mpirun crashes on them.
takes_options_for_a_second_program() { timeout -k 5 60 mpirun --oversubscribe -n 1 true : -n 1 -x A=1 true; }

test_launcher_names_a_library_that_does_not_load() {
    use_checkout_beside_stock
    cp "$library" given.so
    export OSC_UCX_LIBRARY=$PWD/given.so
    find_host "$(type -P mpirun)"
    served_by ours
    echo junk >given.so
    fails_with 'mpirun: Open MPI ... cannot load .*/given.so: .*too short' job
    cp "$work/broken.so" given.so
    fails_with 'cannot load .*/given.so: it finds no osc-ucx component' job
    cp "$work/broken.so" libabsent.so
    echo | cc -shared -x c - -o given.so -L. -Wl,--no-as-needed -labsent
    fails_with 'cannot load .*/given.so: libabsent.so' job
}

test_launcher_repairs_its_links() {
    use_checkout_beside_stock
    served_by ours
    rm -r "$stage/components"
    served_by ours
}

test_launcher_extends_every_component_path() {
    use_checkout_beside_stock
    served_by ours -mca mca_base_component_path "$host_components"
    served_by ours --omca mca_base_component_path "$host_components"
    served_by ours --mca mca_component_path "$host_components"
    OMPI_MCA_mca_component_path=$host_components served_by ours
    served_by ours -x "OMPI_MCA_mca_base_component_path=$host_components"
    takes_options_for_a_second_program || return 0
    says '^ours$' job "$work/served" : -n 1 -x "OMPI_MCA_mca_base_component_path=$host_components"
}

test_launcher_warns_of_another_selection() {
    use_checkout_beside_stock
    warns_of "osc is 'sm' in the command line" --mca osc sm
    warns_of "osc is 'sm' in the command line" --bind-to none -x OMPI_MCA_osc=sm
    warns_of "osc is 'sm' in the command line" env OMPI_MCA_osc=sm
    warns_of "osc is 'sm' in the command line" --mca mca_base_env_list 'A=1;OMPI_MCA_osc=sm'
    ! takes_options_for_a_second_program || warns_of "osc is 'sm' in the command line" "$work/served" : -n 1 --mca osc sm
    OMPI_MCA_osc=^ucx warns_of "osc is '.ucx(,ucxrs)?' in the environment"
    OMPI_MCA_osc=sm served_by ours --mca osc ucx
    served_by ours --mca osc ^rdma
    if [[ $host_loading == alias ]]; then
        warns_of "osc is '.ucxrs'" --mca osc ^ucxrs
        warns_of "hook is '.ucxrs'" --mca hook ^ucxrs
        served_by ours --mca hook comm_method
    fi
}

test_launcher_warns_of_a_lost_bid() {
    use_checkout_beside_stock
    warns_of 'osc_ucx_priority is 1' --mca osc ucx,sm --mca osc_ucx_priority 1
    warns_of 'osc_rdma_priority is 500' --mca osc ^sm --mca osc_rdma_priority 500
    mkdir .openmpi && echo 'osc_ucx_priority = 1' >.openmpi/mca-params.conf
    HOME=$PWD OMPI_MCA_osc='' warns_of 'osc_ucx_priority is 1'
    HOME=$PWD served_by ours
}

test_launcher_reads_files_of_options() {
    use_checkout_beside_stock
    echo '-x OMPI_MCA_osc=sm' >tuning
    warns_of "osc is 'sm' in tuning" --tune tuning
    printf -- '-n 2 -x OMPI_MCA_mca_base_component_path=%s %s\n' "$host_components" "$work/served" >apps
    # Elsewhere the selection names no component that is left, and the job fails.
    [[ $host_loading =~ replace|alias && $host_has_stock ]] || return 0
    says '^mpirun: mca_base_component_path is .* in apps, so another' timeout -k 5 60 "$launcher" --oversubscribe --app apps
}

test_launcher_leaves_the_arguments_of_the_program_alone() {
    use_checkout_beside_stock
    local words="--mca mca_base_component_path $host_components"
    # shellcheck disable=SC2086 # They are three words.
    says "(^|"$'\n'")$words$" timeout -k 5 60 "$launcher" -n 1 --oversubscribe echo $words
    # Open MPI 4 obeys them.
    local expected='^ours$'
    [[ $host_line != 4.* ]] || expected="^mpirun: osc is 'sm' in the program's arguments"
    says "$expected" timeout -k 5 60 "$launcher" -n 2 --oversubscribe "$work/served" --mca osc sm
}

test_launcher_fails_where_a_rank_loses_the_library() {
    [[ $host_loading != preload ]] || skip "this Open MPI loads no components"
    use_checkout_beside_stock
    printf '#!/bin/sh\nunset OMPI_MCA_mca_base_component_path\nexec "$@"\n' >wrapper && chmod +x wrapper
    # Open MPI 5 may end the job before the message that names the component arrives.
    fails_with 'Component: +ucxrs|Local abort before MPI_INIT' job ./wrapper
}

test_launcher_reaches_another_host() {
    use_checkout_beside_stock
    [[ $INSTALL_TEST_ISOLATED == 'unshare --mount' ]] || skip "it needs root and namespaces"
    # As ssh does, this passes on none of the caller's variables. It first runs BEFORE on the other host.
    cat >remote <<'END'
#!/bin/sh
host=$1 && shift
exec env -i PATH="$PATH" HOME="$HOME" "$TWO_HOSTS_AGENT" "$host" "$BEFORE" "$@"
END
    cat >across <<'END'
#!/bin/sh
export TWO_HOSTS_AGENT=$OMPI_MCA_plm_rsh_agent OMPI_MCA_plm_rsh_agent=$PWD/remote PRTE_MCA_plm_ssh_agent=$PWD/remote
exec "$@"
END
    chmod +x remote across
    local command=(timeout -k 5 60 "$root/scripts/two-hosts" ./across "$launcher" -n 2 -x UCX_NET_DEVICES "$work/served")
    BEFORE='' says 'ours$' "${command[@]}"
    # Open MPI 5 may end the job before the message that names the component arrives.
    local refusal='Host: +host1.*Component: +ucxrs|\[host1:[0-9]+\] Local abort before MPI_INIT'
    [[ $host_loading != preload ]] || refusal='host1.*/preload|/preload.*host1'
    BEFORE="mount -t tmpfs none ${stage@Q}/components;" fails_with "$refusal" "${command[@]}"
}
