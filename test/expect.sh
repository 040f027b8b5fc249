# shellcheck shell=bash
# Sourced by tests of whole commands. It gives them a folder, $scratch, and keeps them to loopback.

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export NCCL_SOCKET_IFNAME=lo NCCL_CONF_FILE=/dev/null

fail() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

# expect STATUS COMMAND...: leaves what it printed in $output.
expect() {
    local status=0
    last_command=${*:2}
    output=$(timeout 1800 "${@:2}" 2>&1 </dev/null) || status=$?
    ((status == $1)) || fail "$last_command gave status $status, not $1:"$'\n'"$output"
}

# said TEXT...: the last command printed each.
said() {
    local text
    for text; do
        [[ $output == *"$text"* ]] || fail "$last_command did not say '$text':"$'\n'"$output"
    done
}

never_said() {
    [[ $output != *"$1"* ]] || fail "$last_command said '$1':"$'\n'"$output"
}

# rows COUNT PATTERN: that many lines of the last command's output match.
rows() {
    (($(grep -cE -- "$2" <<<"$output") == $1)) || fail "not $1 lines match '$2':"$'\n'"$output"
}
