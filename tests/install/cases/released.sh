# shellcheck shell=bash disable=SC2154,SC1091 # Variables come from support.sh, and env.sh from the install.
# Uninstalls and upgrades what version 0.1.0 installed.
#
# ../format-1 holds manifests that its installer wrote; they must not follow later changes. Only the paths of the host
# were replaced, and each file's checksum, by that of the line "released".

# released_install NAME BASE: lays out under BASE the install that the manifest NAME describes.
released_install() {
    local base=$2 manifest kind path fingerprint saved
    manifest=$(sed "s|@COMPONENTS@|$(realpath --relative-to="$host_prefix" "$host_components")|" "$here/format-1/$1.json")
    while read -r kind path fingerprint saved; do
        path=$base/$path
        [[ $kind == file ]] || { mkdir -p "$path" && continue; }
        [[ $saved == None ]] || mv "$path" "$base/$saved"
        if [[ $fingerprint == link:* ]]; then ln -s "${fingerprint#link:}" "$path"; else echo released >"$path"; fi
    done < <(python3 -c '
import json, sys
manifest = json.load(sys.stdin)
for path in manifest["directories"]: print("directory", path)
for file in manifest["files"]: print("file", file["path"], file["fingerprint"], file["saved"])' <<<"$manifest")
    echo "$manifest" >"$base/lib/osc-ucx/manifest.json"
}

# The install replaced an env.sh of the user's.
released_prefix() {
    mkdir prefix
    echo mine >prefix/env.sh
    snapshot prefix >before
    released_install prefix prefix
    grep -qx released prefix/env.sh
}

released_in_place() {
    [[ $host_line/$host_loading =~ 4.1/replace|5.0/alias ]] || skip "version 0.1.0 did not serve this Open MPI"
    overlay_for_jobs
    released_install "in-place-$host_line" "$host_prefix"
    grep -qx released "$host_components"/mca_osc_ucx*.so
}

test_released_prefix_is_uninstalled() {
    released_prefix
    says Removed install --prefix=prefix --uninstall
    snapshot prefix | diff before -
}

test_released_prefix_is_upgraded() {
    released_prefix
    says 'self-test passed' install --prefix=prefix
    ! grep -rx released prefix || fail "files of the earlier install are left"
    (source prefix/env.sh && served_by ours)
    install --prefix=prefix --uninstall
    snapshot prefix | diff before -
}

test_released_in_place_is_uninstalled() {
    released_in_place
    says Removed install --uninstall
    host_is_unchanged
    stock_serves
}

test_released_in_place_is_upgraded() {
    released_in_place
    says 'self-test passed' install
    served_by ours --mca osc ucx
    install --uninstall
    host_is_unchanged
    stock_serves
}
