# shellcheck shell=bash disable=SC2154 # Variables come from support.sh.
# What `scripts/package --portable` lets into an archive. scripts/hosts builds and runs the real ones.

# package_calling FUNCTION ARCHITECTURE [LINKER-OPTION...]: packages a library that calls this function of glibc.
package_calling() {
    echo "int $1(void); int call(void) { return $1(); }" | cc -shared -fPIC -x c - -o small.so "${@:3}"
    OSC_UCX_LIBRARY=small.so OSC_UCX_COMMAND=small.so "$root/scripts/package" --portable="$2" dist
}

test_portable_archive_refuses_what_would_not_run() {
    local own other=aarch64
    own=$(uname -m)
    [[ $own != "$other" ]] || other=x86_64
    (echo 'int gettid(void); int main(void) { return gettid(); }' | cc -x c - -o program) || skip "it needs glibc 2.30"
    fails_with 'needs glibc 2.30, which is newer than 2.28' package_calling gettid "$own"
    fails_with 'looks for libraries in /opt/ucx' package_calling getpid "$own" -Wl,-rpath,/opt/ucx
    fails_with "is not built for $other" package_calling getpid $other
    fails_with "unknown architecture 'sparc'" package_calling getpid sparc
    [[ ! -e dist ]]
    says "$own-glibc2.28.tar.gz$" package_calling getpid "$own"
}
