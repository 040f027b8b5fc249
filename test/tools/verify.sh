#!/usr/bin/env bash
# Tests weft doctor --verify on host memory.
# usage: verify.sh WEFT PAIR_SHIM
set -euo pipefail
weft=$(realpath "$1") shim=$(realpath "$2")
# shellcheck source=test/expect.sh
source "$(dirname "$0")/../expect.sh"
cd "$scratch"
export WEFT_DEVICE=host

# A copy of the command takes the shim for its library.
mkdir tools compat
cp "$weft" tools
ln -s "$shim" compat/libnccl.so.2

# spoiled FAULT STATUS FLAG...
spoiled() {
    export SHIM_LOG=$scratch/${FUNCNAME[1]}.log
    SHIM_FAULT=$1 expect "$2" tools/weft doctor --verify --ranks 3 -e 64k "${@:3}"
}

# A busy machine makes any call slow, so a test that passes may say either.
passed='[0-9]  (fine|SLOW at .*)$'

# right COMMAND...: it finds nothing, or only slow calls.
right() {
    expect 0 sh -c '"$@" || test $? = 3' sh "$@"
}

test_usage() {
    expect 2 "$weft" doctor --ranks 2
    said "--ranks needs --verify"
    expect 2 "$weft" doctor --verify --ranks 65
    said "from 2 to 64"
    expect 2 "$weft" doctor --verify -e 1k
    said "64k or more"
    expect 2 "$weft" doctor --verify ./app
    said "takes no program"
}

test_every_pair() {
    local ranks name
    for ranks in 4 5; do
        right "$weft" doctor --verify --ranks $ranks -e 64k -t 600
        rows $ranks '^  rank [0-9]: host memory .* transports shm$'
        rows $((ranks * (ranks - 1))) "^ +[0-9] -> [0-9] +shm .* 64 KiB .*$passed"
        for name in all_reduce reduce_scatter all_gather reduce broadcast alltoall gather scatter; do
            rows 1 "^  $name .*$passed"
        done
    done
    right "$weft" doctor --verify -e 2M -t 600
    rows 2 " -> .* 2 MiB .*$passed"
}

# The settings are those of a job between hosts, which the ranks must not follow.
test_private() {
    local conf
    conf=$(uname -n).conf
    printf '%s\n' WEFT_JOB=secret1 WEFT_JOB=secret2 "WEFT_JOB secret3" NCCL_IB_TC=106 >"$conf"
    expect 1 env NCCL_CONF_FILE="$conf" NCCL_COMM_ID=127.0.0.77:1 NCCL_HOSTID=secret4 \
        NCCL_SOCKET_IFNAME=secret5 NCCL_ENV_PLUGIN=secret6 NCCL_NET=IB "$weft" doctor --verify -e 64k
    said "WEFT_JOB=(hidden) (a file)" "NCCL_IB_TC=106 (a file)" "NCCL_NET=IB (environment)" \
        "NCCL_ENV_PLUGIN has no effect" "an earlier line sets WEFT_JOB" "ignoring line 3 of (hidden)."
    rows 11 "$passed"
    rows 0 "secret|127\.0\.0|$scratch|${weft%/tools/*}"
}

test_wrong() {
    spoiled "flip 2 1" 1
    said "PROBLEM: wrong data: 2 -> 1; do not"
    rows 1 '2 -> 1 .* WRONG at 64 KiB, in 1 element$'
    rows 14 "$passed"
    spoiled "flip -1 1" 1
    said "PROBLEM: wrong data: 0 -> 1, 2 -> 1; rank 1 has a part in each"
    spoiled "max 0 0" 1
    said "PROBLEM: wrong data: reduce; do not"
}

test_slow() {
    spoiled "late 0 2" 3
    rows 1 '^ +0 -> 2 .* 5000 .* SLOW at 64 KiB'
    said "PROBLEM: much slower than predicted: 0 -> 2; check" "14 of 15 tests are fine"
}

# One call of 64 MiB would take 7 s on each of these links.
test_sizes_fit_the_time() {
    spoiled "slow -1 -1" 3 --ranks 2 -e 64M -t 20
    rows 2 ' -> .* ([0-9]+ KiB|[12] MiB) .* SLOW'
    rows 11 "$passed"
}

test_hang() {
    spoiled "drop 1 2" 1 -t 24
    said "PROBLEM: hung, and was aborted: 1 -> 2;" "PROBLEM: not run: 2 -> 1;"
    rows 13 "$passed"
    expect 0 grep aborts "$SHIM_LOG"
    rows 2 .
    said "rank 1 aborts" "rank 2 aborts"
}

test_rank_that_always_hangs() {
    spoiled "drop -1 3" 1 -t 36 --ranks 4
    said "hung, and was aborted: 0 -> 3, 2 -> 3; rank 3 has a part"
    rows 1 '1 -> 3 .* not run$'
    rows 15 "$passed"
}

test_hang_in_init() {
    spoiled "absent 1 0" 1 -t 24
    rows 9 'HUNG at init$'
    rows 6 "$passed"
    never_said "did not run to their end"
}

test_error() {
    spoiled "error 0 1" 1
    said "PROBLEM: failed: 0 -> 1;" "ncclSend failed"
    rows 13 "$passed"
}

test_stuck_rank() {
    spoiled "stick 1 2" 1 -t 24
    said "PROBLEM: hung, and was aborted: 1 -> 2;" "still stuck" "did not run to their end"
}

test_dead_rank() {
    spoiled "die 1 2" 1
    said "PROBLEM: failed: 1 -> 2;" "rank 1 died"
    expect 0 grep "rank 2 aborts" "$SHIM_LOG"
}

test_killed_doctor() {
    local doctor log=$scratch/killed.log
    SHIM_LOG=$log SHIM_FAULT="drop 0 1" tools/weft doctor --verify -t 3000 >/dev/null &
    doctor=$!
    expect 0 timeout 60 sh -c "until grep -qs drops $log; do sleep 0.05; done"
    kill $doctor
    expect 0 timeout 60 sh -c "until test \$(grep -c aborts $log) = 2; do sleep 0.05; done"
}

# These mostly wait, so they run beside the rest.
waiting=()
for name in hang rank_that_always_hangs hang_in_init stuck_rank slow sizes_fit_the_time; do
    "test_$name" &
    waiting+=($!)
done
for name in usage every_pair private wrong error dead_rank killed_doctor; do
    "test_$name"
done
for job in "${waiting[@]}"; do
    wait "$job"
done
