export HYLOCK_NO_NETWORK=1
unset HYLOCK_WATCHDOG
# With no ride-through beyond the lease, a takeover comes as early as it ever can.
# The guard has 3/8 of grace between its SIGKILL and the reset, and a starved guest needs them.
timings=(--hosts 4 --locks 10 --beat 500ms --lease 5s --ride-through 5s --grace 6s)

# start_daemon OPTION...: sets $daemon, and waits until it has joined the disk.
start_daemon() {
    hylock daemon "$@" /dev/disk0 2>/run/log &
    daemon=$!
    until shows "live .* $daemon \(daemon\)"; do
        kill -0 $daemon || fail "the daemon has exited: $(</run/log)"
        sleep 0.2
    done
}

shows() { hylock status /dev/disk0 >/run/status && grep -Eq -- "$1" /run/status; }

# hold SPACE [PREFIX...]: starts a holder that ignores SIGTERM, and sets $run and $holder.
hold() {
    local space=$1
    shift
    : >/run/holder
    chmod a+w /run/holder
    "$@" hylock run "$space" job -c 'trap "" TERM; echo $$ >/run/holder; exec sleep 600' &
    run=$!
    eventually test -s /run/holder
    holder=$(</run/holder)
}

# Under the first version of cgroups, a frozen process outlives SIGKILL.
mkdir /run/freezer
mount -t cgroup -o freezer none /run/freezer
mkdir /run/freezer/stuck
make_unkillable() {
    echo "$holder" >/run/freezer/stuck/cgroup.procs
    echo FROZEN >/run/freezer/stuck/freezer.state
}
thaw() { echo THAWED >/run/freezer/stuck/freezer.state; }

