#!/bin/bash
# Collects the licences of what the GPU kit holds: collbench, its crates, Rust's library, and the Debian packages that
# own these files. Usage: copy-licences.sh FOLDER SYSTEM_FILE...
set -euo pipefail
folder=$1
shift
mkdir -p "$folder"/{collbench,crates,rust,packages}

cp LICENSE-* "$folder/collbench"

rust=$(rustc --print sysroot)/share/doc/rust
cp -r "$rust/COPYRIGHT-library.html" "$rust/licenses" "$folder/rust"

cargo metadata --locked --format-version 1 --filter-platform "$(rustc --print host-tuple)" |
    jq -r '.packages[] | select(.source) | [.name + "-" + .version, .manifest_path, .license] | @tsv' |
    while IFS=$'\t' read -r crate manifest licence; do
        echo "$crate: $licence" >>"$folder/crates.txt"
        find "$(dirname "$manifest")" -maxdepth 2 -type f -iregex '.*/\(licen[cs]e\|copying\|copyright\|notice\)[^/]*' \
            -exec install -D -m 644 -t "$folder/crates/$crate" {} +
    done

for file in "$@"; do
    # The package database may still list a file of /usr/lib under /lib.
    owner=$(dpkg-query --search "$file" 2>/dev/null || dpkg-query --search "${file#/usr}")
    echo "${owner%%:*}"
done | sort -u | while read -r package; do
    cp -L "/usr/share/doc/$package/copyright" "$folder/packages/$package"
    dpkg-query --show --showformat '${Package}: built from the source package ${source:Package} ${source:Version}\n' \
        "$package" >>"$folder/packages.txt"
done
# The packages' notices refer to these.
cp -rL /usr/share/common-licenses "$folder/packages"
