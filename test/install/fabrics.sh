#!/usr/bin/env bash
# Tests which path weft doctor gives each GPU of a described AWS, Azure, Google and on-premises host.
# No kernel can run on the fake driver, so the doctor's own trials always fail.
# usage: fabrics.sh WEFT RIG FAKE_DRIVER VERBS_DOUBLE PLUGIN_DOUBLE
set -euo pipefail

# add_adapter NAME GPU SETTINGS: on the switch of the GPU with that bus, or with "-" on none.
add_adapter() {
    local folder
    printf -v folder 0001:%02x:00.0 $((++adapters))
    if [[ $2 == - ]]; then
        folder=../../../devices/pci0000:04/$folder
    else
        folder=0000:$2:00.0/../../0001:00:$(printf %02x $adapters).0/$folder
    fi
    mkdir -p "$folder" "$1"
    echo 0 >"$folder/numa_node"
    ln -s "../$folder" "$1/device"
    WEFT_VERBS_DOUBLE+="${WEFT_VERBS_DOUBLE:+;}$1 path=$PWD/$1 $3"
}

# Each of these runs in the rig, in the /sys/bus/pci/devices of a board of 8 H100s.
buses=(1b 43 52 61 9d c3 d1 df) adapters=0

# As a p5: EFA adapters, which only a plugin can use. Its double lists them in reverse.
describe_aws() {
    for gpu in {0..7}; do
        add_adapter "rdmap$gpu" "${buses[gpu]}" efa=1
        ln -s "rdmap$gpu/device" "0000:e$((7 - gpu)):00.0"
    done
    export WEFT_TEST_DOUBLE="devices=8 bus=$((0xe0)) kinds=3"
}

# As an ND H100 v5: only a file places the InfiniBand adapters. A RoCE port serves the guest's network.
describe_azure() {
    for gpu in {0..7}; do
        add_adapter "mlx5_ib$gpu" - gbps=400
        printf '<cpu numaid="%d"><pci busid="ffff:ff:0%d.0"><pci busid="0000:%s:00.0"/>' \
            $((gpu / 4)) $((gpu + 1)) "${buses[gpu]}"
        printf '<pci busid="0001:%02x:00.0"/></pci></cpu>\n' $adapters
    done >body.xml
    add_adapter mlx5_an0 - link=eth
    echo "<system>$(<body.xml)</system>" >topo.xml
    [[ $1 == flat ]] || export NCCL_TOPO_FILE=$PWD/topo.xml
}

# As an A3 Ultra: a RoCE adapter and a subnet for each GPU, and the settings for Google's plugin.
describe_google() {
    for gpu in {0..7}; do
        add_adapter "mlx5_$gpu" "${buses[gpu]}" "link=eth gbps=400 gid3=v2:192.168.$gpu.2"
    done
    export NCCL_NET=gIB NCCL_CROSS_NIC=0
}

# A card with two RoCE ports for each GPU, and an InfiniBand port for storage beside the first.
describe_premises() {
    for gpu in {0..7}; do
        add_adapter "roce${gpu}a" "${buses[gpu]}" "link=eth gbps=200"
        add_adapter "roce${gpu}b" "${buses[gpu]}" "link=eth gbps=200"
    done
    add_adapter storage 1b gbps=200
}

if [[ $1 == --in-rig ]]; then
    cd "$RIG_SYSFS/bus/pci/devices"
    "describe_$3" "${4:-}"
    exec "$2" doctor -e 1k
fi

weft=$(realpath "$1") rig=$(realpath "$2") plugin=$(realpath "$5") script=$(realpath "$0")
# shellcheck source=test/expect.sh
source "$(dirname "$0")/../expect.sh"
LD_LIBRARY_PATH=$(dirname "$(realpath "$3")"):$(dirname "$(realpath "$4")")
export LD_LIBRARY_PATH WEFT_VERBS_DOUBLE=
unset WEFT_DEVICE LD_PRELOAD

examine() {
    expect 1 "$rig" nvswitch "$script" --in-rig "$weft" "$@"
    output=$(sed -n '/^RDMA$/,/^Interfaces$/p' <<<"$output")
}

examine aws
rows 8 'rdmap[0-7]: not used: it is not InfiniBand or RoCE'
said "hosts would use TCP"
NCCL_NET_PLUGIN=$plugin examine aws
rows 8 'picks .* for GPU [0-7], at distance PIX, with GPUDirect'
rows 1 'double7.* for GPU 0,'
said "picks the plugin $plugin"

examine azure
rows 8 'picks mlx5_ib([0-7]):1 for GPU \1, 400 Gb/s on rail ., at distance PIX, with GPUDirect'
said "takes the rails to be joined"
examine azure flat
rows 8 'for GPU [0-7], .* too far for GPUDirect'

examine google
rows 8 'picks mlx5_([0-7]):1 for GPU \1, 400 Gb/s on rail \1, at distance PIX, with GPUDirect'
said "takes the rails not to be joined"

examine premises
rows 8 'picks roce([0-7])a:1\+roce\1b:1 for GPU \1, 400 Gb/s .* at distance PIX, with GPUDirect'
