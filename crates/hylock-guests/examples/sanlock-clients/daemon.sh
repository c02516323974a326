modprobe i6300esb
mkdir -p /run/sanlock
trap '(($? == 0)) || tail -n 60 /run/*.log' EXIT

# serve hylock|sanlock: starts that daemon on sanlock's socket, and sets $server.
serve() {
    case $1 in
    hylock) hylock daemon --sanlock 2>>/run/daemon.log & ;;
    sanlock) sanlock daemon -D -w 0 -U root -G root 2>>/run/daemon.log & ;;
    esac
    server=$!
    eventually is_serving
}

is_serving() {
    kill -0 $server || fail "the daemon has exited"
    sanlock client status >/run/status 2>&1
}

# refused PATTERN COMMAND...: fails unless the command does, in words that match.
refused() {
    local pattern=$1
    shift
    ! "$@" >/run/said 2>&1 || fail "this was allowed: $*"
    has "$pattern" /run/said
    say "refused: $*"
}
