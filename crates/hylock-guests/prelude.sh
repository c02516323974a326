# Comes before every guest's script. The current folder is the lab's, which the test and all of its
# guests share.
set -Eeuo pipefail
shopt -s inherit_errexit
trap 'echo "FAILED with $? at ${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND" >&2' ERR

# From memory, so that no page fault of a host waits for the shared folder.
cp -r bin /run/bin
PATH=/run/bin:$PATH
mkfifo /run/silence

# say WORDS: a line of output, with the guest's uptime.
say() {
    local uptime _
    read -r uptime _ </proc/uptime
    echo "[$uptime] $*"
}

fail() {
    say "FAILED: $*" >&2
    exit 1
}

# announce EVENT, await EVENT: signals among the guests and the test.
announce() { : >"$LAB/events/$1"; }
await() { eventually test -e "$LAB/events/$1"; }

# eventually COMMAND...: repeats it until it succeeds. The guest's time limit bounds the wait.
eventually() {
    until "$@"; do
        [[ ! -e $LAB/events/failure ]] || fail "another guest failed while this waited for: $*"
        read -rt 0.4 <>/run/silence || true # starting sleep would cost more than the wait
    done
}

# exits STATUS COMMAND...: runs it, and fails unless it ends with that status.
exits() {
    local expected=$1 status=0
    shift
    "$@" || status=$?
    ((status == expected)) || fail "status $status, not $expected, from: $*"
}

# has PATTERN FILE: fails, and shows the file, unless a line of it matches.
has() {
    grep -Eq -- "$1" "$2" || fail "nothing matches '$1' in: $(<"$2")"
}
