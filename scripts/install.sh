#!/bin/sh
# Installs what `cargo build --release` made: the programs, libesper.a, its headers and esper.pc.
#
#   scripts/install.sh [PREFIX]
#
# PREFIX defaults to ~/.local. DESTDIR stages the files under another root, and BUILT names the
# folder to take them from.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
built=${BUILT:-${CARGO_TARGET_DIR:-$root/target}/release}
prefix=$(realpath --canonicalize-missing --no-symlinks "${1:-$HOME/.local}")
to=${DESTDIR:-}$prefix

for file in esper esper-diff libesper.a; do
    if [ ! -e "$built/$file" ]; then
        echo "$built/$file is missing: run 'cargo build --release' first" >&2
        exit 2
    fi
done

install -d "$to/bin" "$to/include" "$to/lib/pkgconfig"
install -m 755 "$built/esper" "$built/esper-diff" "$to/bin"
install -m 644 "$built/libesper.a" "$to/lib"
install -m 644 "$root/esper/include/esper.h" "$root/esper/include/esper_exec.h" "$to/include"

version=$(sed -n 's/^#define ESPER_VERSION_STRING "\(.*\)"$/\1/p' "$root/esper/include/esper.h")
{
    printf 'prefix=%s\n' "$prefix" | sed 's/[ #"\\]/\\&/g'
    sed "s/@VERSION@/$version/" "$root/esper/capi/esper.pc.in"
} > "$to/lib/pkgconfig/esper.pc"

echo "installed esper $version in $to"
