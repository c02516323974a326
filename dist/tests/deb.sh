#!/bin/bash
# The life of the package under a held lock, on a machine that is thrown away. installs.sh runs it,
# from a folder with one revision of the package, and the next in upgrade/.
#
#   deb.sh plain     as the first process of new namespaces, with apt and no systemd
#   deb.sh systemd   in a guest, under a real systemd
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"
export PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive

overlay_the_system() {
    (($$ == 1))
    ip link set lo up
    mount -t tmpfs tmpfs /run
    for folder in /etc /usr /var/cache /var/lib /var/log; do
        mkdir -p "/run/overlay$folder"/{upper,work}
        mount -t overlay overlay "$folder" \
            -o "lowerdir=$folder,upperdir=/run/overlay$folder/upper,workdir=/run/overlay$folder/work"
    done
    rm -rf /var/lib/man-db/auto-update /var/lib/hylock
}

# With none of this machine's services or packages, which would take minutes to emulate.
boot_systemd() {
    [[ -e /run/guest/started ]]
    for folder in /etc/{init.d,systemd/system} /lib/systemd/{*-generators,system/*.wants} /var/lib/dpkg; do
        mount -t tmpfs tmpfs "$folder"
    done
    unshare --pid --fork --mount-proc env container=test /lib/systemd/systemd \
        --unit=systemd-journald.service &>/run/systemd.log &
    eventually test -S /run/systemd/journal/stdout
    nsenter --target "$(pgrep -P $!)" --pid --mount --wd="$PWD" "$0" booted
}

case $1 in
plain)
    overlay_the_system
    space=$PWD/deb.locks
    echo 'Dpkg::Use-Pty "0";' >/etc/apt/apt.conf.d/no-progress
    ;;
systemd)
    boot_systemd
    exit
    ;;
booted)
    space=/dev/disk0
    apt-get() {
        case $1 in
        install) dpkg --force-depends --install "$3" ;;
        *) dpkg "--$1" "$3" ;;
        esac
    }
    ;;
esac
has_systemd() { [[ -d /run/systemd/system ]]; }
socket=/run/hylock/hylock.sock

hold() {
    rm -f /run/held
    hylock run "$space" vm -- sh -c 'echo $$ >/run/held; exec sleep infinity' &
    run=$!
    eventually test -s /run/held
    holder=$(</run/held)
}

is_still_held() {
    local status=0
    hylock run --no-daemon --nonblock -E 9 "$space" vm -- true || status=$?
    ((status == 9)) && kill -0 "$holder"
}

was_ended() {
    local status=0
    wait "$run" || status=$?
    ((status == 75)) && [[ ! -e /proc/$holder ]]
}

switch_from_sanlock_and_back() (
    cd "$checkout"
    modprobe i6300esb
    systemctl start wdmd sanlock
    echo '[sanlock]' >>/etc/hylock/hylock.toml
    documented 'Switching' sanlock.md
    [[ $(sanlock client status -D) == *version_str=hylock-* ]]
    systemctl -q is-active sanlock
    fails pgrep -x 'sanlock|wdmd'

    sed -i '/^\[sanlock]/d' /etc/hylock/hylock.toml
    documented 'The way back' sanlock.md
    systemctl start hylock
    eventually sanlock client status
    [[ $(sanlock client status -D) != *hylock* ]]
    systemctl -q is-active wdmd
)

documented 'Installing and upgrading the package'
[[ ! -e $socket ]]
hylock format "$space" --hosts 4 --locks 10 --lease 60s --grace 4s
echo 'watchdog = "off"' >>/etc/hylock/hylock.toml

if has_systemd; then
    documented 'Starting the daemon'
    daemon=$(systemctl show -P MainPID hylock)
else
    [[ -z $(dpkg --verify hylock | grep -v /etc/hylock/hylock.toml || true) ]]
    [[ $(man --warnings hylock-run 2>&1) == hylock-run\(1\)*--nonblock* ]]
    bash -ec '. /usr/share/bash-completion/completions/hylock
        COMP_WORDS=(hylock rel) COMP_CWORD=1; _hylock hylock rel hylock; [[ $COMPREPLY == reload ]]'
    hylock daemon &
    daemon=$!
    # Until the socket listens, a client would be a host of its own.
    eventually grep -q " 00010000 .* $socket$" /proc/net/unix
fi
hold
[[ $(hylock status "$space") == *"$daemon (daemon)"* ]]

cd upgrade
documented 'Installing and upgrading the package'
[[ $(dpkg-query -Wf '${Version}' hylock) == *-2 && /proc/$daemon/exe -ef /usr/bin/hylock ]]
is_still_held

if has_systemd; then
    systemctl reload hylock
    [[ $(systemctl show -P MainPID hylock) == "$daemon" ]]
    is_still_held

    echo '-- A crash: the holder is ended, and the daemon comes back'
    systemctl kill --kill-whom=main --signal=KILL hylock
    was_ended
    eventually sh -c "[ \"\$(systemctl show -P NRestarts hylock)\" = 1 ] && systemctl -q is-active hylock"
    switch_from_sanlock_and_back
    hold

    echo "-- A user's daemon"
    install -d -o nobody -m 700 /run/nobody
    as_user=(setpriv --reuid nobody --regid nogroup --clear-groups env XDG_RUNTIME_DIR=/run/nobody)
    systemd-run --uid nobody -p Delegate=yes -p Type=notify -E XDG_RUNTIME_DIR=/run/nobody \
        /lib/systemd/systemd --user
    "${as_user[@]}" systemctl --user start hylock
    "${as_user[@]}" systemctl --user reload hylock
    [[ -S /run/nobody/hylock.sock ]]

    documented 'Removing the package'
    was_ended
    fails systemctl -q is-active hylock
    [[ ! -e $socket && ! -L /etc/systemd/system/multi-user.target.wants/hylock.service ]]
else
    echo '-- An upgrade that the daemon refuses'
    echo nonsense >>/etc/hylock/hylock.toml
    [[ $(dpkg --install hylock_*.deb 2>&1) == *'no daemon has taken it up'* ]]
    [[ ! /proc/$daemon/exe -ef /usr/bin/hylock ]]
    is_still_held

    echo precious >/var/lib/hylock/kept.locks
    documented 'Removing the package'
    dpkg --purge hylock
    [[ ! -e /usr/bin/hylock && ! -e /etc/hylock && $(ls /var/lib/hylock) == kept.locks ]]
    hylock() { ../bin/hylock "$@"; }
    is_still_held
    kill "$daemon"
    was_ended
fi
echo '-- The package passes'
