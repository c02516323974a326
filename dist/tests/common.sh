# What the tests of docs/install.md share.
set -Eeuo pipefail
shopt -s inherit_errexit
trap 'echo "FAILED with $? at ${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND" >&2' ERR

checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
unset "${!HYLOCK_@}"
export HYLOCK_LISTEN=127.0.0.1

# documented HEADING [PAGE]: runs the commands of that section, in this shell.
documented() {
    local commands
    commands=$(sed -En "/^##+ $1\$/,/^##+ /{/^ *\`\`\`sh/,/^ *\`\`\`\$/{/\`\`\`/!p}}" \
        "$checkout/docs/${2:-install.md}")
    [[ $commands ]]
    echo "-- $1"
    eval "$commands"
}

fails() {
    if "$@"; then return 1; fi
}

# The step's time limit bounds the wait.
eventually() {
    until "$@"; do sleep 0.2; done
}
