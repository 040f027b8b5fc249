#!/usr/bin/env bash
# usage: side_by_side.sh SUITE PATTERN
# Runs all the worlds that match at once, which suits those that mostly wait.
set -euo pipefail

worlds=$("$1" --list "$2")
runs=()
for world in $worlds; do
    (
        output=$("$1" "$world" 2>&1) || status=$?
        echo "$output"
        exit "${status:-0}"
    ) &
    runs+=($!)
done
failed=0
for run in "${runs[@]}"; do
    wait "$run" || failed=1
done
exit "$failed"
