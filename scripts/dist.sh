#!/bin/bash
# Writes the release's three files to dist/: the binary without MPI as a tarball and as a .deb, and the source with its
# crates. Needs Rust, Python 3 and dpkg-deb. The first run installs Zig from PyPI, which links against an old glibc.
set -euo pipefail
cd "$(dirname "$0")/.."

GLIBC=2.28
TRIPLE=x86_64-unknown-linux-gnu
TOOLS=(cargo-zigbuild==0.24.1 ziglang==0.17.1)

version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
binary=${CARGO_TARGET_DIR:-target}/$TRIPLE/release/collbench
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
umask 022
mkdir -p dist

# pack NAME: packs the folder of that name in the stage.
pack() { tar -C "$stage" --sort=name --owner=0 --group=0 --numeric-owner -czf "dist/$1.tar.gz" "$1"; }

build_binary() {
    local tools=${XDG_CACHE_HOME:-$HOME/.cache}/collbench/zig
    if [[ ! -x $tools/bin/pip ]]; then
        python3 -c 'import ensurepip' 2>/dev/null || scripts/install-packages.sh python3-venv
        python3 -m venv "$tools"
    fi
    "$tools/bin/pip" install --quiet "${TOOLS[@]}"
    PATH=$tools/bin:$PATH CARGO_PROFILE_RELEASE_STRIP=symbols \
        cargo zigbuild --release --locked --no-default-features --target "$TRIPLE.$GLIBC"
}

# The licences of the crates that are compiled into the binary. Needs the vendored source.
print_crate_licences() {
    local name number licence file
    cargo tree --locked --no-default-features --edges normal --prefix none --format '{p}|{l}' --no-dedupe |
        sed -E 's/ \([^|]*\)//; s/\|/ /' | sort -u | while read -r name number licence; do
        [[ $name != collbench ]] || continue
        printf '\n==== %s %s: %s ====\n' "$name" "$number" "$licence"
        for file in "$source/vendor/$name-${number#v}"/{LICEN[CS]E,COPYING,NOTICE}*; do
            if [[ -f $file ]]; then cat "$file"; fi
        done
    done
}

pack_source() {
    mkdir -p "$source/.cargo"
    tar -c --exclude __pycache__ Cargo.lock ./*.toml ./*.md LICENSE-* Makefile .ci acceptance benches docs jobs plots \
        schemas scripts src tests topologies | tar -C "$source" -x
    (cd "$source" && cargo vendor --locked --versioned-dirs 2>/dev/null >"$stage/config.toml")
    mv "$stage/config.toml" "$source/.cargo"
    pack "${source##*/}"
}

pack_binary() {
    make --silent install BINARY="$binary" PREFIX="$tree"
    local docs=$tree/share/doc/collbench
    mkdir -p "$docs"
    cp -r README.md CHANGELOG.md CONTRIBUTING.md LICENSE-* docs plots jobs acceptance schemas topologies "$docs"
    install -D -m 644 {,"$docs"/}tests/double/README.md
    print_crate_licences >"$docs/LICENSE-CRATES"
    ln -s bin/collbench share/doc/collbench/jobs "$tree"
    pack "${tree##*/}"
}

pack_deb() {
    local root=$stage/deb
    mkdir -p "$root"/{DEBIAN,usr}
    cp -r "$tree/bin" "$tree/share" "$root/usr"
    mv "$root/usr/share/zsh/"{site-functions,vendor-completions}
    gzip -9n "$root"/usr/share/man/man1/*
    cat >"$root/DEBIAN/control" <<END
Package: collbench
Version: $version
Architecture: amd64
Maintainer: The collbench project
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: libc6 (>= $GLIBC)
Section: utils
Priority: optional
Description: benchmark that names the part to blame in a GPU server
 Measures every card, path and group of one host, and checks the data.
 This build has no MPI.
END
    # Older dpkg cannot unpack zstd.
    dpkg-deb -Zxz --root-owner-group --build "$root" "dist/collbench_${version}_amd64.deb" >/dev/null
}

source=$stage/collbench-$version-source
tree=$stage/collbench-$version-x86_64-linux
build_binary
pack_source
pack_binary
pack_deb
ls -lh dist/collbench[-_]"$version"[-_]*
