#!/usr/bin/env bash
# Tests which GPU architectures a build compiles for, with scripts in place of nvcc and nvidia-smi.
# shellcheck disable=SC2016 # Those scripts expand their own variables.
set -euo pipefail
# shellcheck source=test/expect.sh
source "$(dirname "$0")/../expect.sh"
choose=$(dirname "$0")/../../src/kernels/cuda/choose_archs.py

printf '#!/bin/sh\nprintf "compute_%%s\\n" $KNOWN\n' >"$scratch/nvcc"
printf '#!/bin/sh\nprintf "%%s\\n" $GPUS\nexit $STATUS\n' >"$scratch/nvidia-smi"
chmod +x "$scratch"/nv*
export PATH=$scratch:$PATH KNOWN="75 80 86 89 90 100 103 110 120 121" GPUS='' STATUS=0

# chooses MACHINE_CODE PTX [ARCH...]
chooses() {
    expect 0 python3 "$choose" nvcc "${@:3}"
    [[ $output == "$1"$'\n'"$2"$'\n'* ]] || fail "with GPUs '$GPUS', not $1 and PTX $2:"$'\n'"$output"
}

GPUS="9.0 9.0" chooses 90 "75 90"
said "this machine's GPUs" "any other GPU from 75 on" "-Dgpu_archs=all"
GPUS="12.0 8.9" chooses "80 120" "75 120"
GPUS=7.5 chooses 75 75
GPUS=10.3 KNOWN="70 75 80 90" chooses 90 "75 90"
GPUS="7.0 8.0" chooses 80 "75 80"
said "cannot run on its GPUs of architecture 70"
GPUS="[N/A]" chooses 90 "75 90"
GPUS="8.0" STATUS=9 chooses 90 "75 90"
said "no usable GPU"

GPUS=8.0 chooses "75 80 90 100 120" "75 120" all
never_said "first use"
KNOWN="70 75 80 90" chooses "75 80 90" "75 90" all
chooses "86 100" "86 100" 100 86
said "any other GPU from 86 on"
for bad in 9.0 sm_90 70; do
    expect 1 python3 "$choose" nvcc 80 "$bad"
    said "-Dgpu_archs=80,$bad must be" "75,80,86"
done
