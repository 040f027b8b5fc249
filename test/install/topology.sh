#!/usr/bin/env bash
# Tests weft doctor's drawing of the described machines. No kernel can run on the fake driver, so the
# doctor's own trials always fail.
# usage: topology.sh WEFT RIG FAKE_DRIVER VERBS_DOUBLE PAIR_SHIM
# shellcheck disable=SC2016 # The commands under test expand their own variables.
set -euo pipefail
weft=$(realpath "$1") rig=$(realpath "$2") shim=$(realpath "$5")
# The rig serves only programs in the build folder, and one test needs a copy of the command.
export TMPDIR=${weft%/*}
# shellcheck source=test/expect.sh
source "$(dirname "$0")/../expect.sh"
LD_LIBRARY_PATH=$(dirname "$(realpath "$3")"):$(dirname "$(realpath "$4")")
export LD_LIBRARY_PATH WEFT_VERBS_DOUBLE=
unset WEFT_DEVICE LD_PRELOAD
cd "$scratch"

# draw MACHINE [SCRIPT]: the script runs first, in the machine's /sys/bus/pci/devices.
draw() {
    expect 1 "$rig" "$1" sh -ec 'cd "$RIG_SYSFS/bus/pci/devices"; eval "$1"; exec "$0" doctor -e 1k' \
        "$weft" "${2:-}"
    output=$(sed -n '/^Topology$/,/^RDMA$/{s/, CPUs .*//;p}' <<<"$output")
}

test_nvswitch() {
    draw nvswitch
    rows 8 '\+- GPU [0-7] .* PCIe 5 x16, 51.2 GB/s to the CPU, NVLink x18 to NVSwitches$'
    rows 8 '^  GPU [0-7] (.* NV18 ipc){7}'
    rows 0 'note|PROBLEM'
    draw nvswitch 'export NCCL_P2P_DISABLE=1'
    rows 8 '^  GPU [0-7] (.* NV18 shm){7}'
    said "28 of 28 pairs, because NCCL_P2P_DISABLE"
}

test_nvlink_pairs() {
    draw nvlink-pairs
    said "GPU 1   NV12 ipc         -   SYS shm   SYS shm" "NVLink x12 to GPUs" \
        "4 of 6 pairs, because the GPUs are on different sockets"
    draw nvlink-pairs 'export NCCL_SHM_DISABLE=1'
    said "GPU 1   NV12 net         -   SYS net   SYS net" "NCCL_SHM_DISABLE sends"
}

test_pcie() {
    draw pcie 'mkdir -p nic 0000:1a:00.0/../../0000:18:02.0/0000:1f:00.0
        echo 0 >0000:1a:00.0/../../0000:18:02.0/0000:1f:00.0/numa_node
        ln -s 0000:1a:00.0/../../0000:18:02.0/0000:1f:00.0 .
        ln -s ../0000:1f:00.0 nic/device
        export WEFT_VERBS_DOUBLE="mlx5_0 path=$PWD/nic"'
    said "
  socket 0, NUMA node 0
  +- switch 0000:17:00.0, PCIe 4 x16
  |  +- GPU 0 0000:19:00.0, PCIe 4 x16, 25.6 GB/s to the CPU
  |  +- GPU 1 0000:1a:00.0, PCIe 4 x16, 25.6 GB/s to the CPU
  |  +- adapter mlx5_0 0000:1f:00.0
  +- switch 0000:4b:00.0, PCIe 4 x16
     +- GPU 2 0000:4d:00.0, PCIe 4 x16, 25.6 GB/s to the CPU
     +- GPU 3 0000:4e:00.0, PCIe 4 x16, 25.6 GB/s to the CPU
  socket 1, NUMA node 1
  +- switch 0000:98:00.0" \
        "GPU 2    PHB shm   PHB shm         -   PIX ipc   SYS shm   SYS shm   SYS shm   SYS shm" \
        "8 of 28 pairs, because the GPUs share no PCIe switch"
    draw pcie 'export NCCL_P2P_LEVEL=PHB'
    said "GPU 2    PHB ipc   PHB ipc         -   PIX ipc   SYS shm"
}

test_consumer() {
    draw consumer
    said "CPU, with no NUMA node given" "PCIe 4 x8, 12.8 GB/s" "GPU 0          -   PHB shm" \
        "because the driver offers no peer access"
}

test_links() {
    draw pcie 'echo 4 >0000:4d:00.0/current_link_width
        echo 2.5 GT/s PCIe | tee 0000:19:00.0/current_link_speed >0000:98:00.0/current_link_speed
        echo 8 | tee 0000:cc:00.0/../max_link_width >0000:cc:00.0/current_link_width
        echo 2.5 GT/s PCIe >0000:cd:00.0/../max_link_speed'
    said "GPU 2 0000:4d:00.0, PCIe 4 x4" \
        "PROBLEM: the link of GPU 2 0000:4d:00.0 has trained at x4, below its x16" \
        "PROBLEM: the link of switch 0000:98:00.0 has trained at PCIe 1, below its PCIe 4" \
        "note: GPU 6 0000:cc:00.0 could do PCIe 4 x16 in a better slot"
    # GPU 0 is only idle, and the port of GPU 7 is emulated.
    rows 3 'PROBLEM|better slot'
}

test_topology_file() {
    local gpu
    for gpu in 1b:18 43:14; do
        printf '<pci busid="0000:%s:00.0"><gpu><nvlink tclass="0x068000" count="%d"/></gpu></pci>' \
            "${gpu%:*}" "${gpu#*:}"
    done | sed 's|.*|<system><cpu numaid="0"><pci busid="ffff:ff:01.0">&</pci></cpu></system>|' >topo.xml
    draw nvswitch "export NCCL_TOPO_FILE=$scratch/topo.xml"
    said $'+- switch ffff:ff:01.0\n     +- GPU 0 ' "PROBLEM: GPU 1 has only 14 of 18 NVLinks up"
    rows 1 PROBLEM
}

# Only GPU 0 has NVLinks. That is a fault of the six that are the same model, but not of GPU 1.
test_display_gpu() {
    echo '<system><cpu numaid="0"><pci busid="0000:19:00.0"><gpu><nvlink tclass="0x068000" count="18"/>
          </gpu></pci></cpu></system>' >topo.xml
    draw pcie "export NCCL_TOPO_FILE=$scratch/topo.xml; echo 0x1ff2 >0000:1a:00.0/device"
    rows 6 'PROBLEM: GPU [2-7] has only 0 of 18 NVLinks up'
    rows 6 PROBLEM
}

# The ranks have GPUs, but the shim runs their calls on host memory.
test_verify() {
    mkdir tools compat
    cp "$weft" tools
    ln -s "$shim" compat/libnccl.so.2
    export SHIM_LOG=$scratch/log

    # Each rank sees one GPU, and the doctor itself only the first.
    SHIM_FAULT="die 1 2" expect 1 "$rig" --gpus 0,1,3 containers tools/weft doctor --verify --ranks 3 -e 64k
    said "+- GPU 2 0000:61:00.0" "GPU 1   NV18 ipc         -  NV18 ipc" "rank 2: bus 0000:61:00.0" \
        "PROBLEM: failed: 1 -> 2;"
    never_said cuStreamQuery

    # On AMD's CPUs, GPU 2 would have peer access to either other if there were no third.
    rm log
    SHIM_FAULT="flip 0 1" expect 1 "$rig" --gpus 0,1,2 pcie sh -c \
        'echo cpu:type:x86,ven0002 >"$RIG_SYSFS/devices/system/cpu/modalias"
         exec tools/weft doctor --verify -e 64k'
    said "wrong data: 0 -> 1;" "on all 3 ranks"
    expect 0 cat log
    rows 4 'has no peer access'
    rows 2 'rank 2 has no peer access'
}

for name in nvswitch nvlink_pairs pcie consumer links topology_file display_gpu verify; do
    "test_$name"
    echo "$name: ok"
done
