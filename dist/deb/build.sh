#!/bin/bash
# Packs a hylock program that was built for this machine into a .deb, in the current folder.
set -euo pipefail
umask 022

if (($# < 1 || $# > 2)) || [[ ! -f $1 || ! -x $1 ]]; then
    echo "usage: $0 PROGRAM [REVISION]" >&2
    echo 'help: PROGRAM is the path of a built hylock, such as target/release/hylock' >&2
    exit 64
fi
dist=$(realpath "$(dirname "$0")/..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/hylock
share=$root/usr/share
program=$root/usr/bin/hylock

install -Ds "$1" "$program"
version=$("$1" --version)
version=${version#hylock }-${2:-1}

"$1" generate "$share"
gzip -9n "$share"/man/man1/*
mv "$share"/zsh/{site-functions,vendor-completions}
mv "$share"/bash-completion/completions/hylock{.bash,}

unit() {
    sed '/^#.*Install as/,/^$/d; s,/usr/local/bin/,/usr/bin/,' "$dist/$1" |
        install -Dm644 /dev/stdin "$root/usr/lib/systemd/$2/hylock.service"
}
unit hylock.service system
unit user/hylock.service user
install -Dm644 -t "$root/etc/hylock" "$dist/hylock.toml"
install -Dm644 -t "$share/doc/hylock" "$dist"/../*.md
install -Dm644 -t "$share/doc/hylock/docs" "$dist"/../docs/*.{md,png,svg}
install -Dm644 -t "$share/doc/hylock/dist" "$dist"/{hylock.toml,hylock.rules.yml,sanlock.service}
cat "$dist"/../LICENSE-{MIT,APACHE} >"$share/doc/hylock/copyright"

install -D -t "$root/DEBIAN" "$dist"/deb/{postinst,prerm,postrm}
: >"$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O "$program")
echo /etc/hylock/hylock.toml >"$root/DEBIAN/conffiles"
(cd "$root" && find usr -type f -exec md5sum {} +) >"$root/DEBIAN/md5sums"
cat >"$root/DEBIAN/control" <<END
Package: hylock
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: The hylock developers
Installed-Size: $(du -sk "$root" | cut -f1)
Depends: ${libraries#*=}
Section: admin
Priority: optional
Description: lock manager for hosts that share storage
 hylock makes sure that one VM, database or job runs in exactly one place.
 Locks and heartbeats live on a shared disk or file, with no quorum server.
END
dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" .
