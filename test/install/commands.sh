#!/usr/bin/env bash
# Tests weft run, weft path and weft doctor.
# usage: commands.sh WEFT LIBRARY VERBS_DOUBLE FAKE_DRIVER PLUGIN_DOUBLE
# shellcheck disable=SC2016 # The commands under test expand their own variables.
set -euo pipefail
weft=$(realpath "$1") library=$(realpath "$2")
double=$(dirname "$(realpath "$3")") driver=$(dirname "$(realpath "$4")") plugin=$(realpath "$5")
# shellcheck source=test/expect.sh
source "$(dirname "$0")/../expect.sh"
cd "$scratch"
export WEFT_DEVICE=host
unset LD_PRELOAD

# compile NAME TEXT FLAG...
compile() {
    cc -w -o "$1" -x c - -x none "${@:3}" <<<"$2"
}

test_help() {
    local command
    for command in run path doctor bench; do
        expect 0 "$weft" "$command" --help
        said "Usage: weft $command" Example
    done
    expect 2 "$weft" run
    expect 2 "$weft" run --verbose true
    expect 2 "$weft" path extra
    expect 2 "$weft" doctor -e 1X
    said "such as 64k"
    expect 2 "$weft" doctor --timeout 0
}

test_path() {
    ln -s "$weft" link
    expect 0 ./link path
    [[ $output == "$library" ]] || fail "weft path gave $output"
    mkdir -p "a b/tools" "a b/compat"
    cp "$weft" "a b/tools"
    expect 1 "a b/tools/weft" path
    said "cannot find libnccl.so.2"
    cp "$library" "a b/compat"
    expect 125 "a b/tools/weft" run true
    said "cannot hold a space"
}

# preloads OLD NEW
preloads() {
    expect 0 env LD_PRELOAD="$1" "$weft" run printenv LD_PRELOAD
    [[ $output == "$2" ]] || fail "LD_PRELOAD=$1 became $output"
}

test_run() {
    compile tool.so 'int tool;' -shared
    compile libnccl.so.2.18 'int other;' -shared
    preloads "" "$library"
    preloads ./tool.so "./tool.so:$library"
    preloads "./tool.so ./libnccl.so.2.18" "./tool.so $library:./libnccl.so.2.18"
    preloads "$library:./tool.so" "$library:./tool.so"

    expect 7 "$weft" run -- sh -c 'printf "[%s]" "$@"; exit 7' sh --help "a b" ""
    said "[--help][a b][]"
    expect 127 "$weft" run ./absent
    expect 126 "$weft" run "$scratch"
    # The command has the very process, so signals need no passing on.
    expect 0 sh -c 'trap "" USR1; exec "$0" run sh -c "kill -USR1 $$; test $$ = \$\$"' "$weft"
    expect 143 "$weft" run sh -c 'kill -TERM $$'
}

test_machine() {
    echo WEFT_TIMEOUT=600 >nccl.conf
    expect 0 env NCCL_IB_DISABLE=1 NCCL_CONF_FILE=nccl.conf NCCL_ALGO=Ring RANK=3 WORLD_SIZE=8 \
        WEFT_JOB=secret "$weft" doctor -e 64KiB
    said "WEFT_TIMEOUT=600 (nccl.conf)" "NCCL_ALGO=Ring has no effect" "lo: 127.0.0.1, for ranks" \
        "of 8 and 65536 bytes" "transports shm" "transports tcp (lo)" "No problems found"
    never_said secret

    expect 1 env NCCL_IB_DISABLE=1 WEFT_TIMOUT=1 "$weft" doctor -e 1k
    said "PROBLEM: ignoring WEFT_TIMOUT" "1 problem found"
}

# on_double DEVICES FLAG...: the limit on locked memory is too low, which is a problem in itself.
on_double() {
    expect 1 env LD_LIBRARY_PATH="$double" WEFT_VERBS_DOUBLE="$1" \
        sh -c 'ulimit -l 32 && exec "$@"' sh "$weft" doctor -e 1k "${@:2}"
}

test_rdma() {
    on_double 'down active=0; roce link=eth gid0=v2:fe80::1 gid7=v2:127.0.0.1'
    said "down has no active port" "roce:1: RoCE" "GID 7 (::ffff:127.0.0.1)" "picks roce:1" \
        "transports verbs (roce:1)" "ulimit -l unlimited" "1 problem found"
    on_double 'down active=0'
    said "PROBLEM: hosts would use TCP, because down has no active port"
    expect 0 env LD_LIBRARY_PATH="$double" WEFT_VERBS_DOUBLE='down active=0' \
        "$weft" bench all_reduce --ranks 2 --hosts 2 -b 8 -e 8
    said "using TCP between hosts, which is much slower than verbs" "down has no active port"
    on_double 'small memlock=4096'
    said "PROBLEM: verbs to this host: failed" "PROBLEM: cannot register"
}

test_plugin() {
    expect 0 env NCCL_NET_PLUGIN="$plugin" "$weft" doctor -e 1k
    said "picks the plugin $plugin" "transports plugin (Double v12, double0)"
    expect 1 env NCCL_NET_PLUGIN="$plugin" WEFT_TEST_DOUBLE=devices=0 "$weft" doctor -e 1k
    said "PROBLEM: not using the network plugin $plugin: it finds no device" "uses no network plugin"
}

# Nothing can run on this driver, so the trials must fail.
test_gpus() {
    WEFT_DEVICE=auto double=$double:$driver on_double 'ib0; ib1'
    said "GPU 2: Fake 2, sm_80, 108 SMs, bus FFFF:02:00.0, MPS off" "GPU 2 cannot export" \
        "not in sysfs or a topology file" "2 of 3 pairs, because the driver cannot export" \
        "1 of 3 pairs, because the PCIe tree is unknown" "NVML does not list" \
        "picks ib0:1+ib1:1 for GPU 1, 200 Gb/s on rail 0, at distance SYS" "too far for GPUDirect" "host memory: ok" \
        "PROBLEM: GPU to GPU: failed" "PROBLEM: GPU through the host: failed"
}

test_device_from_a_file() {
    echo WEFT_DEVICE=host >host.conf
    expect 0 env -u WEFT_DEVICE NCCL_CONF_FILE=host.conf LD_LIBRARY_PATH="$driver" \
        "$weft" bench all_reduce -b 8 -e 8
    said "host memory"
}

test_programs() {
    compile libnccl.so.2 'ncclAllReduce() {} ncclDevCommCreate() {} ncclFuture() {} ncclCommInitRank() {}' \
        -shared -Wl,-soname,libnccl.so.2
    compile libuser.so 'use() { ncclAllReduce(); ncclDevCommCreate(); }' -shared -fPIC ./libnccl.so.2 \
        -Wl,-rpath,"$scratch"
    compile indirect 'main() { use(); }' "$scratch/libuser.so"
    expect 0 "$weft" doctor ./indirect --its-own-flag
    said "libuser.so: imports 2" "ncclDevCommCreate is refused" "preloading will take effect"
    never_said ncclAllReduce

    compile newer 'main() { ncclFuture(); }' ./libnccl.so.2
    expect 1 "$weft" doctor newer
    said "Weft has no ncclFuture"
    compile embedded 'ncclCommInitRank() {} main() {}'
    compile stripped 'main() { getenv("NCCL_LL128_BUFFSIZE"); }' -s
    for program in embedded stripped; do
        expect 1 "$weft" doctor $program
        said "linked statically"
        never_said "will take effect"
    done
    compile static '_start() {}' -static -nostdlib
    expect 1 "$weft" doctor static
    said "static executable"
    expect 0 "$weft" doctor "$weft"
    said "unless it loads NCCL by a full path"

    mkdir -p site/torch/lib
    cp libuser.so site/torch/lib/libtorch_cuda.so
    echo 'raise SystemExit(1)' | tee site/torch/__init__.py >train.py
    expect 0 env PYTHONPATH="$scratch/site" "$weft" doctor train.py
    said "libtorch_cuda.so: imports 2" "preloading will take effect"
}

test_damaged_programs() {
    local bytes
    for bytes in 0 10 64 4000; do
        head -c $bytes indirect >short
        expect 1 "$weft" doctor short
        said "cannot examine"
    done
    expect 1 "$weft" doctor absent
    said "there is no absent"
}

for name in help path run machine rdma plugin gpus device_from_a_file programs damaged_programs; do
    "test_$name"
    echo "$name: ok"
done
