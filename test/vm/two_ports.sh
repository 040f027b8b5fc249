#!/usr/bin/env bash
# Runs in both guests of `rxe-vm --pair`, with one rank in each. The two ports must share the bytes.
# Then guest 1 takes one down in mid-call and brings it back, and every call's result is checked.
# usage: two_ports.sh WEFT
set -euo pipefail
log=$(mktemp)
step=$((3 << 20))

fail() {
    cat "$log"
    echo "guest $RXE_VM_ID: $*" >&2
    exit 1
}

sent() {
    cat "/sys/class/net/rail$1/statistics/tx_bytes"
}

# await RAIL: until it has sent another $step bytes.
await() {
    local goal=$(($(sent "$1") + step))
    while (($(sent "$1") < goal)); do
        kill -0 "$bench" 2>/dev/null || fail "the job ended before rail $1 had sent enough"
        sleep 0.1
    done
}

RANK=$((RXE_VM_ID - 1)) WORLD_SIZE=2 MASTER_ADDR=10.77.0.1 MASTER_PORT=29500 WEFT_DEVICE=host \
    WEFT_JOB=two-guests-that-nothing-else-can-reach \
    NCCL_NET=IB NCCL_SOCKET_IFNAME=rail0 NCCL_IB_RETRY_CNT=6 NCCL_DEBUG=INFO \
    "$1" bench all_reduce -b 1M -e 1M -w 0 -n 1 -c 40 &>"$log" &
bench=$!

await 0
first=$(sent 0) second=$(sent 1)
share=$((100 * second / (first + second)))
echo "guest $RXE_VM_ID: rail 1 has sent $share% of $((first + second)) bytes"
((share >= 40 && share < 60)) || fail "the ports do not share the bytes"
if ((RXE_VM_ID == 1)); then
    ip link set rail1 down
    await 0
    ip link set rail1 up
    await 1
fi
wait "$bench" || fail "the job failed"
if ((RXE_VM_ID == 1)); then
    grep 'has failed over: .*rxe1:1.*; it now uses rxe0:1 \[' "$log" || fail "no failover was logged"
    grep 'a port is back; it now uses rxe0:1+rxe1:1 \[' "$log" || fail "no renewal was logged"
fi
