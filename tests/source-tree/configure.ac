# Runs the component's configure.m4 alone. Variables on the command line stand for what Open MPI has found.
AC_INIT([component], [1])
AC_PROG_CC
OMPI_TOP_SRCDIR=$PWD OMPI_TOP_BUILDDIR=$PWD
: "${OPAL_ENABLE_DLOPEN_SUPPORT=1}" "${should_build=1}"

AC_DEFUN([OMPI_CHECK_UCX], [$1_LIBS=-lucp; AS_IF([test "$ucx_found" != no], [$2], [$3])])
AC_DEFUN([OPAL_SUMMARY_ADD], [echo "osc-ucx: $4"])
m4_include([ompi/mca/osc/ucxrs/configure.m4])
MCA_ompi_osc_ucxrs_CONFIG([], [])
AC_OUTPUT
