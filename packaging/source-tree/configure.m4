# Configures osc-ucx as ompi/mca/osc/ucxrs of Open MPI 4, 5 or 6. Its Rust sources are in rust/ beside this file.

# The component calls PMPI_* functions, so it is always a file of its own, and never a part of libmpi.
# Open MPI 5 and 6 take the answer for the name of a variable.
AC_DEFUN([MCA_ompi_osc_ucxrs_COMPILE_MODE], [
    $4=dso
    dso=dso
])

# MCA_ompi_osc_ucxrs_CONFIG(action-if-can-compile, action-if-cant-compile)
AC_DEFUN([MCA_ompi_osc_ucxrs_CONFIG], [
    AC_CONFIG_FILES([ompi/mca/osc/ucxrs/Makefile])
    AC_ARG_VAR([CARGO], [Rust's build tool, for osc-ucx])
    AC_ARG_VAR([RUSTC], [Rust compiler, for osc-ucx])
    AC_ARG_VAR([LIBCLANG_PATH], [directory of libclang.so, for osc-ucx])

    OMPI_CHECK_UCX([osc_ucxrs], [osc_ucxrs_have_ucx=yes], [osc_ucxrs_have_ucx=no])

    AS_IF([test "$should_build" = 1 && test "$with_ucx" != no],
          [OSC_UCXRS_CHECK_HOST
           OSC_UCXRS_CHECK_UCX
           OSC_UCXRS_CHECK_RUST
           OSC_UCXRS_CHECK_LIBCLANG
           osc_ucxrs_happy=yes
           $1],
          [osc_ucxrs_happy=no
           $2])

    AM_CONDITIONAL([OSC_UCXRS_REPLACES_STOCK], [test "$OMPI_MAJOR_VERSION" = 4])
    OPAL_SUMMARY_ADD([Transports], [osc-ucx (one-sided communication)], [osc_ucxrs], [$osc_ucxrs_happy])
])

# OSC_UCXRS_NEEDS(what, cure)
# Stops configure: whoever added the component does not want an Open MPI that quietly lacks it.
AC_DEFUN([OSC_UCXRS_NEEDS], [AC_MSG_ERROR([osc-ucx needs $1.
$2.
To build Open MPI without osc-ucx, add osc-ucxrs to --enable-mca-no-build.])])

AC_DEFUN([OSC_UCXRS_CHECK_HOST], [
    AS_IF([test "$OPAL_ENABLE_DLOPEN_SUPPORT" != 1 || test "$enable_shared" = no],
          [OSC_UCXRS_NEEDS([a shared libmpi that loads plugins], [Leave out --disable-dlopen and --disable-shared])])
])

# Open MPI finds UCX in many ways and reports only flags, so this asks the compiler which files they lead to.
AC_DEFUN([OSC_UCXRS_CHECK_UCX], [
    AS_IF([test "$osc_ucxrs_have_ucx" != yes],
          [OSC_UCXRS_NEEDS([UCX, which was not found],
                           [Install its development package (libucx-dev, ucx-devel), or give --with-ucx=DIR])])

    AC_MSG_CHECKING([for the UCX of osc-ucx])
    AC_LANG_CONFTEST([AC_LANG_PROGRAM([[#include <ucp/api/ucp_version.h>]])])
    osc_ucxrs_prefix=`$CC -E $osc_ucxrs_CPPFLAGS $CPPFLAGS conftest.c 2>&AS_MESSAGE_LOG_FD |
        sed -n 's|.*"\(/.*\)/include/ucp/api/ucp_version\.h".*|\1|p' | sed 1q`
    osc_ucxrs_libdir=`$CC -o conftest $osc_ucxrs_CPPFLAGS $CPPFLAGS conftest.c $osc_ucxrs_LDFLAGS $LDFLAGS -Wl,-t \
        $osc_ucxrs_LIBS 2>&AS_MESSAGE_LOG_FD | sed -n 's|^[[^/]]*\(/.*\)/libucp\.so.*|\1|p' | sed 1q`
    rm -f conftest conftest.c
    AS_IF([test -d "$osc_ucxrs_prefix" && test -d "$osc_ucxrs_libdir"],
          [osc_ucxrs_libdir=`cd "$osc_ucxrs_libdir" && pwd`
           AC_MSG_RESULT([$osc_ucxrs_prefix/include, $osc_ucxrs_libdir])],
          [AC_MSG_RESULT([no])
           OSC_UCXRS_NEEDS([UCX as a shared library],
                           [Give --with-ucx an absolute path that holds include/ucp and lib/libucp.so])])
    AC_SUBST([osc_ucxrs_prefix])
    AC_SUBST([osc_ucxrs_libdir])
])

AC_DEFUN([OSC_UCXRS_CHECK_RUST], [
    osc_ucxrs_sources=$OMPI_TOP_SRCDIR/ompi/mca/osc/ucxrs/rust
    osc_ucxrs_oldest=`sed -n 's/^rust-version = "\(.*\)"/\1/p' "$osc_ucxrs_sources/Cargo.toml"`
    OSC_UCXRS_CHECK_RUST_PROGRAM([CARGO], [cargo])
    OSC_UCXRS_CHECK_RUST_PROGRAM([RUSTC], [rustc])
])

# OSC_UCXRS_CHECK_RUST_PROGRAM(variable, name)
# rustup may have left its directory off PATH.
AC_DEFUN([OSC_UCXRS_CHECK_RUST_PROGRAM], [
    AC_PATH_PROG([$1], [${$1:-$2}], [], [$PATH$PATH_SEPARATOR${CARGO_HOME:-$HOME/.cargo}/bin])
    AC_MSG_CHECKING([the version of $2])
    osc_ucxrs_version=`"${$1}" --version 2>&AS_MESSAGE_LOG_FD | sed -n 's/^$2 \([[0-9.]]*\).*/\1/p'`
    AC_MSG_RESULT([${osc_ucxrs_version:-none}])
    AS_IF([test -z "$osc_ucxrs_version"],
          [OSC_UCXRS_NEEDS([$2, which was not found or does not run],
                           [Install Rust $osc_ucxrs_oldest or later, or give $1=FILE])])
    AS_VERSION_COMPARE([$osc_ucxrs_version], [$osc_ucxrs_oldest],
          [OSC_UCXRS_NEEDS([Rust $osc_ucxrs_oldest or later, but ${$1} is $osc_ucxrs_version],
                           [Put a newer Rust first on PATH, or give CARGO=FILE and RUSTC=FILE])])
])

# Only bindgen knows where it looks for libclang, so this generates the bindings to UCX. That checks UCX's version too.
AC_DEFUN([OSC_UCXRS_CHECK_LIBCLANG], [
    osc_ucxrs_environment="RUSTC='$RUSTC' OSC_UCX_WITH_UCX='$osc_ucxrs_prefix' OSC_UCX_WITH_UCX_LIBDIR='$osc_ucxrs_libdir'"
    AS_IF([test -n "$LIBCLANG_PATH"], [osc_ucxrs_environment="$osc_ucxrs_environment LIBCLANG_PATH='$LIBCLANG_PATH'"])
    AC_SUBST([osc_ucxrs_environment])

    AC_MSG_CHECKING([whether cargo and libclang can read UCX's headers (this takes a minute)])
    (cd "$osc_ucxrs_sources" && eval "export $osc_ucxrs_environment" &&
        "$CARGO" check --quiet --frozen --release -p ffi-headers --features ucx \
            --target-dir "$OMPI_TOP_BUILDDIR/ompi/mca/osc/ucxrs/target") >conftest.out 2>&1
    osc_ucxrs_status=$?
    cat conftest.out >&AS_MESSAGE_LOG_FD
    osc_ucxrs_reason=`grep 'error:' conftest.out | sed -n '$s/^ *error: //p'`
    AS_IF([test $osc_ucxrs_status = 0], [AC_MSG_RESULT([yes])],
          [AC_MSG_RESULT([no])
           AS_IF([grep 'Unable to find libclang' conftest.out >/dev/null],
                 [OSC_UCXRS_NEEDS([libclang, which was not found],
                                  [Install it (libclang-dev, clang-devel), or give LIBCLANG_PATH=DIR])])
           OSC_UCXRS_NEEDS([bindings to UCX, which cargo could not generate],
                           [${osc_ucxrs_reason:-No reason was given}. See config.log])])
    rm -f conftest.out
])
