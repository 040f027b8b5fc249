#!/usr/bin/env bash
# Usage: encryption.sh WEFT_TOOL
# WEFT_KEY_FILE in `weft bench` and `weft doctor`. It runs in an empty network namespace.
set -euo pipefail
here=$(dirname "$(realpath "$0")")

# shellcheck source=test/skip.sh
source "$here/../skip.sh"
if [[ ${WEFT_TEST_UNSHARED:-} != "$$" ]]; then
    need_programs ip unshare
    unshare --map-root-user --net true 2>/dev/null || skip "it cannot make a network namespace"
    WEFT_TEST_UNSHARED=$$ exec unshare --map-root-user --net "$0" "$@"
fi
# shellcheck source=test/expect.sh
source "$here/../expect.sh"

ip link set lo up
key=0123456789abcdef0123456789abcdef
echo "$key" >"$scratch/key"
echo "other $key" >"$scratch/other"
export WEFT_DEVICE=host WEFT_JOB=test WEFT_KEY_FILE=$scratch/key PMI_SIZE=2
bench=(timeout 60 "$1" bench -e 8 --rendezvous 127.0.0.1:29501)

# outlast KEY_FILE WRONG_KEY_FILE...: rank 0 refuses the others, and then runs with its own key.
outlast() {
    local wrong
    WEFT_KEY_FILE=$1 PMI_RANK=0 "${bench[@]}" &>"$scratch/first" &
    for wrong in "${@:2}"; do
        expect 1 env WEFT_KEY_FILE="$wrong" PMI_RANK=1 "${bench[@]}"
        said 'give every rank the same WEFT_KEY_FILE'
    done
    expect 0 env WEFT_KEY_FILE="$1" PMI_RANK=1 "${bench[@]}"
    wait $! || fail "rank 0 failed: $(<"$scratch/first")"
    grep -q 'refused a caller' "$scratch/first" || fail "rank 0 did not warn"
}

outlast "$scratch/key" "$scratch/other" ''
outlast '' "$scratch/key"
unset PMI_SIZE

output=$("$1" doctor 2>&1) || true
said 'picks TCP between hosts, because WEFT_KEY_FILE'
never_said "$key"

touch "$scratch"/libssl.so.{3,4}
expect 1 env LD_LIBRARY_PATH="$scratch" "$1" bench -e 8
said 'encryption needs OpenSSL 3'
