#!/bin/bash
# Installs hylock in each way of docs/install.md, away from the checkout, and tests what it gets.
# It needs root and the packages of .ci/run, and leaves nothing installed.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

work=$(mktemp -d /var/tmp/hylock-installs-XXXXXX)
export CARGO_HOME=${CARGO_HOME:-~/.cargo} RUSTUP_HOME=${RUSTUP_HOME:-~/.rustup}
trap 'rm -rf "$work" "$CARGO_HOME"/git/{db,checkouts}/hylock-origin-*' EXIT
cd "$work"

# The files as they are now, committed or not.
git init -q hylock-origin
git -C "$checkout" ls-files -zco --exclude-standard |
    tar -C "$checkout" --null -T - --ignore-failed-read -c | tar -C hylock-origin -x
git -C hylock-origin add -A
git -C hylock-origin -c user.name=test -c user.email=test@example.invalid commit -qm test
REPOSITORY=file://$work/hylock-origin

# Unoptimised, and with the dependencies that are built already.
quickly=(--config profile.dev.package.hylock-core.opt-level=0)
for crate in hylock hylock-{cli,core,daemon,python}; do
    quickly+=(--config "profile.dev.package.$crate.debug=0")
done
cargo() { command cargo "$@" --debug "${quickly[@]}"; }
export CARGO_TARGET_DIR=$checkout/target CARGO_INSTALL_ROOT=$work PATH=$work/bin:$PATH
export MATURIN_PEP517_ARGS="--profile dev ${quickly[*]}"
export HYLOCK_STATE_DIR=$work/state

HOME=$work documented 'The program'
[[ $(command -v hylock) == "$work/bin/hylock" && -s .local/share/man/man1/hylock-run.1 ]]

documented Python
grep '^Tag: cp39-abi3-linux' venv/lib/*/site-packages/hylock-*.dist-info/WHEEL
pip install -q -r "$checkout/crates/hylock-python/requirements.txt"
(cd hylock-origin && ruff format --check && ruff check && mypy)
python -m mypy.stubtest hylock._native
(cd hylock-origin && pytest -q --numprocesses 3)
"$checkout/target/debug/hylock-bench" --hylock bin/hylock --rounds 1 --seconds 0.05 \
    --systems python,redis-py --workloads same,turns,fresh,contend,readers-1%

documented 'Building the Debian package'
mkdir upgrade
(cd upgrade && ../hylock/dist/deb/build.sh ../bin/hylock 2)
unshare --mount --pid --net --fork --mount-proc --kill-child "$checkout/dist/tests/deb.sh" plain
truncate -s 16M disk
"$checkout/crates/hylock-guests/guest.sh" -d disk "$checkout/dist/tests/deb.sh" systemd
