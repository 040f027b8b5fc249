#!/usr/bin/env bash
# A job over the double must outlast a socket network that is silent for longer than the timeout.
# It runs in a network namespace of its own, whose loopback interface then drops every packet.
# usage: silent_sockets.sh WEFT
set -euo pipefail
# shellcheck source=test/skip.sh
source "$(dirname "$0")/../skip.sh"

if [[ $1 != --inside ]]; then
    need_programs unshare ip tc
    unshare -rn tc qdisc add dev lo root pfifo limit 0 || skip "cannot drop packets in a namespace"
    exec unshare -rn "$0" --inside "$1"
fi

log=$(mktemp)
ip link set lo up
WEFT_DEVICE=host NCCL_NET=IB NCCL_SOCKET_IFNAME=lo WEFT_NET_TIMEOUT=2 NCCL_DEBUG=INFO \
    "$2" bench all_reduce --ranks 2 --hosts 2 -b 8 -e 8 -n 100000000 &>"$log" &
bench=$!
trap 'kill "$bench"; cat "$log"; rm "$log"' EXIT

await() {
    for _ in {1..300}; do
        ! grep -q "$1" "$log" || return 0
        kill -0 "$bench"
        sleep 0.1
    done
    return 1
}

await 'rank 1: communicator of'
tc qdisc add dev lo root pfifo limit 0
await 'but it answers over verbs'
sleep 2.5
tc qdisc del dev lo root
await 'it now uses'
sleep 0.5
kill -0 "$bench"
if grep -E 'lost|cannot be reached' "$log"; then exit 1; fi
