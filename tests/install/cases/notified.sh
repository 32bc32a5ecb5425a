# shellcheck shell=bash disable=SC2154,SC1091 # Variables come from support.sh, and env.sh from the install.
# Programs that use notified access, built as docs/notified-access.md says.

test_notified_access_from_c() {
    local flags
    shared_install
    source "$shared/env.sh"
    read -ra flags < <(pkg-config --cflags --libs osc-ucx)
    [[ ${flags[0]} == "-I$shared/"* ]] || fail "pkg-config gives ${flags[*]}"
    OMPI_CC=cc mpicc -std=c99 -pedantic -Wall -Wextra -Werror "$root/examples/c/wavefront.c" "${flags[@]}" \
        -o wavefront -Wl,-rpath,"$host_prefix/lib"
    says 'notified put' timeout -k 5 60 mpirun -n 2 --oversubscribe --mca mpi_yield_when_idle 1 ./wavefront
    fails_with 'no notified access' timeout -k 5 60 mpirun -n 2 --oversubscribe --mca osc sm ./wavefront
}

test_notified_access_from_fortran() {
    export OMPI_FC=gfortran
    echo 'use mpi_f08; end' >probe.f90
    mpifort -c probe.f90 || skip "it needs a gfortran that reads this Open MPI's modules"
    shared_install
    source "$shared/env.sh"
    mpifort -Wall -Wextra -Werror "$(pkg-config --variable=fortran_module osc-ucx)" "$here/notified.f90" \
        "$(pkg-config --libs osc-ucx | tr -d ' ')" -o notified -Wl,-rpath,"$host_prefix/lib"
    says 'notified.*notified' timeout -k 5 60 mpirun -n 2 --oversubscribe ./notified
    says 'not supported.*not supported' timeout -k 5 60 mpirun -n 2 --oversubscribe --mca osc sm ./notified
}
