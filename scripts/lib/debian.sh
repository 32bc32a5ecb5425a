# shellcheck shell=bash
# Unpacks packages of any Debian suite and architecture into a directory, from the machine's own mirror.

# shellcheck source=scripts/lib/cache.sh
source "${BASH_SOURCE[0]%/*}/cache.sh"

# Prints the address from which apt takes this machine's own release of Debian.
debian_mirror() {
    local release
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    # shellcheck disable=SC2016 # The field is apt's.
    apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $release" "Component: main" | grep -m1 . ||
        die "this needs a Debian system, whose apt configuration names the mirror"
}

# download_packages SUITE ARCHITECTURE WORK PACKAGE...: puts them and all that they depend on in WORK/archives.
# Leaves the machine's package lists alone, and runs none of its hooks.
download_packages() {
    local mirror
    mirror=$(debian_mirror)
    mkdir -p "$3"/{lists,archives}/partial
    touch "$3/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $1 main" >"$3/sources.list"
    cat >"$3/apt.conf" <<END
#clear APT::Update;
#clear APT::Architectures;
#clear Acquire::IndexTargets::deb::DEP-11;
APT { Architecture "$2"; Architectures { "$2"; }; Install-Recommends "false"; Sandbox::User "$(id -un)"; };
Acquire { Languages "none"; GzipIndexes "false"; Retries "3"; };
Dir { Cache "$3"; Cache::pkgcache "pkgcache.bin"; Etc::SourceList "$3/sources.list"; Etc::SourceParts "/dev/null"; };
Dir::State { Lists "$3/lists"; Status "$3/status"; extended_states "$3/extended_states"; };
END
    apt-get -c "$3/apt.conf" -qq --error-on=any update
    apt-get -c "$3/apt.conf" -qq --download-only install "${@:4}"
}

# unpack_package TREE FILE: unpacks it, and tells the tree's dpkg that it is installed. Runs none of its scripts.
unpack_package() {
    set -euo pipefail
    local name file control=$2.control database=$1/var/lib/dpkg
    dpkg-deb --control "$2" "$control"
    name=$(sed -n 's/^Package: //p' "$control/control")
    ! grep -qx 'Multi-Arch: same' "$control/control" || name+=:$(sed -n 's/^Architecture: //p' "$control/control")
    dpkg-deb --fsys-tarfile "$2" | tar -C "$1" -xv --keep-directory-symlink |
        sed 's|^\./$|./.|; s|^\.||; s|/$||' >"$database/info/$name.list"
    printf 'Status: install ok installed\n%s\n\n' "$(<"$control/control")" >"$2.status"
    rm "$control/control"
    for file in "$control"/*; do
        [[ ! -e $file ]] || mv "$file" "$database/info/$name.${file##*/}"
    done
}

# unpack_debian SUITE ARCHITECTURE PACKAGE...: makes the working directory a tree with them and all that they depend on.
unpack_debian() {
    local directory work=$PWD/var/cache/unpacking
    download_packages "$1" "$2" "$work" "${@:3}"
    mkdir -p var/lib/dpkg/{info,updates,alternatives} etc/apt
    echo 1 >var/lib/dpkg/info/format
    for directory in bin sbin lib lib64; do
        mkdir -p "usr/$directory"
        ln -s "usr/$directory" "$directory"
    done
    printf '%s\0' "$work"/archives/*.deb |
        xargs -0 -n1 -P"$(nproc)" bash -c "$(declare -f unpack_package); unpack_package \"\$@\"" bash "$PWD"
    cat "$work"/archives/*.status >var/lib/dpkg/status
    cp "$work/sources.list" etc/apt
    rm -r "$work"
}
