# shellcheck shell=bash disable=SC2154,SC1091 # Variables come from support.sh, and env.sh from the install.
# Installs that build from source, in a clone of the committed tree that is then deleted.

clone="my clone"

install_from_clone() {
    OSC_UCX_COMMAND='' says 'Building the installer.*Building the component' "$clone/scripts/install" --prefix=prefix "$@"
    rm -rf "$clone"
    source prefix/env.sh
    served_by ours --mca osc "$ours"
    served_by ours --mca osc "$ours" --mca osc_ucx_shared_memory false
}

slow_clone() {
    clone=$(prefix_named "$clone")
    git clone --quiet "file://$root" "$clone"
    "$clone/scripts/mpirun" --version
    # Any run of cargo would print a line.
    launcher=$clone/scripts/mpirun served_by ours
    touch "$clone/osc-ucx/src/lib.rs"
    says 'Compiling osc-ucx' "$clone/scripts/mpirun" --version
    install_from_clone
}

slow_bundled_ucx() {
    [[ ! $(linked_library "$host_libmpi" libucp) ]] || skip "this Open MPI links its own UCX"
    export OMPI_MCA_pml=^ucx OMPI_MCA_btl=^uct,openib,ofi
    clone=clone
    git clone --quiet "file://$root" $clone
    # UCX takes minutes to build, so all runs share that.
    mkdir -p $clone/target "$target/bundled-ucx"
    ln -s "$target/bundled-ucx" $clone/target
    install_from_clone --with-ucx=bundled
    says "UCX +1.12.1 .$PWD/prefix/.*transports .*cma" osc-ucx doctor
}
