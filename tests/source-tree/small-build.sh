# shellcheck shell=bash disable=SC2034 # The variables are for `run`.
# The options for the smallest Open MPI that runs two ranks on one host.

TREE_PACKAGES=(autoconf automake libtool flex libevent-dev libhwloc-dev libpmix-dev zlib1g-dev)
LIBMPI_NAME=mpi_tree

# Sets autogen_options and configure_options for the Open MPI of that Debian RELEASE.
choose_options() {
    local IFS=, unused=(
        btl-{ofi,openib,smcuda,tcp,uct,usnic} common-{monitoring,ofi,ompio,verbs,verbs_usnic}
        coll-{adapt,ftagree,han,monitoring,sm,sync,tuned} osc-{monitoring,pt2pt,rdma} pml-{cm,monitoring,ucx,v}
        fbtl fcoll fs io mtl op sharedfp topo-treematch vprotocol
    )
    configure_options=(
        CFLAGS=-O0 --with-libmpi-name="$LIBMPI_NAME" --with-hwloc=external --with-libevent=external
        --disable-{dependency-tracking,io-ompio,io-romio,mpi-fortran,oshmem}
    )
    case $1 in
    bookworm)
        autogen_options=(--no-oshmem "--exclude=pmix-pmix3x,event-libevent2022,hwloc-hwloc201,io-romio321")
        configure_options+=(--with-pmix="$(pkg-config --variable=prefix pmix)" --without-verbs)
        ;;
    trixie)
        autogen_options=()
        # The system's PRRTE, whose headers lie apart, starts the ranks.
        configure_options+=(--with-pmix=external --with-prrte=/usr --disable-sphinx)
        configure_options+=(CPPFLAGS="-idirafter $(pkg-config --variable=includedir ompi-c)")
        ;;
    *) return 1 ;;
    esac
    configure_options+=(--enable-mca-no-build="${unused[*]}")
}
