# Two hosts, a and b, contend for a lock. Holders keep their record in the lab's folder, which
# does not depend on the storage under test.
export DM_DISABLE_UDEV=1
# Emulated machines can be starved for long, and no test here waits for a lease to end.
small_space=(--hosts 8 --locks 10 --lease 90s --ride-through 5m)

on() { [[ $HOSTNAME == "$1" ]]; }

# meet EVENT: waits until both hosts have come here.
meet() {
    announce "$1.$host"
    await "$1.a"
    await "$1.b"
}
host=$HOSTNAME

# Host b is a daemon, which clients find by its state folder.
start_daemon() {
    hylock daemon --host b --state-dir /run/state-b &
    eventually test -S /run/state-b/hylock.sock
}

# doctor STATUS SPACE [OPTION...]: leaves its report in $report.
report=/run/report
doctor() {
    local status=0
    hylock doctor "${@:2}" >$report || status=$?
    ((status == $1)) || fail "the doctor ended with $status: $(<$report)"
}

# take_turn HOME SPACE
take_turn() {
    hylock run "$2" job -- sh -c '
        mkdir $0/inside || exec touch $0/overlap
        echo $HYLOCK_HOST $HYLOCK_TOKEN >>$0/turns
        sleep 0.1
        rmdir $0/inside' "$1"
}

# more_turns HOME: waits until the lock has gone there and back twice more.
more_turns() {
    local known
    mapfile known <"$1/turns"
    eventually has_changed_hands "$1" ${#known[@]}
}

has_changed_hands() {
    local turns
    mapfile -s "$2" turns <"$1/turns"
    [[ -e $1/overlap || ${turns[*]} =~ a.*b.*a.*b.*a|b.*a.*b.*a.*b ]]
}

# contend HOME SPACE [TROUBLE]: each host holds one lock throughout, which the other must be refused,
# and they take turns at another. TROUBLE is a function that both run meanwhile.
contend() {
    local home=$1 space=$2 trouble=${3:-} other=a anchor turns
    [[ $host == b ]] || other=b
    export HYLOCK_HOST=$host HYLOCK_STATE_DIR=/run/state-$host
    say "$home: $space"
    mkdir "$home" 2>/dev/null || true
    : >>"$home/turns"
    mkfifo "/run/$home.$host"
    hylock run "$space" "anchor-$host" -- sh -c \
        ": >events/$home-held.$host; read _ </run/$home.$host" &
    anchor=$!
    await "$home-held.$other"
    until [[ -e events/$home-enough.$other && -e events/$home-enough.$host ]]; do
        take_turn "$home" "$space" || may_fail $?
    done &
    turns=$!
    if [[ $trouble ]]; then
        eventually test -s "$home/turns"
        $trouble
        meet "$home-calm"
    fi
    more_turns "$home"
    announce "$home-enough.$host"
    wait $turns
    if [[ $host == a ]]; then
        hylock status "$space" --json >/run/status
        has '"daemon": true' /run/status
    fi
    exits 1 hylock run -n "$space" "anchor-$other" -- true
    meet "$home-over"
    echo 1<>"/run/$home.$host"
    wait $anchor
}

# While its storage answers with errors, a host may be unable to join.
may_fail() {
    [[ $1 == 74 && -e /run/errors ]] || { announce failure; fail "a turn ended with $1"; }
}
