#!/usr/bin/env bash
# Holds the library's includes to the table of folders in docs/architecture.md: a folder may include
# only those after it. All may include include/weft, and compat may include nothing else.
# usage: includes.sh TOP
set -euo pipefail
cd "$1"
declare -A place=()
status=0

wrong() {
    echo "$*" >&2
    status=1
}

while read -r folder; do
    place[$folder]=${#place[@]}
done < <(awk -F '|' '/^\|/ { print $2 }' docs/architecture.md | grep -oP '\x60src/\K\w+(?=\x60)')

for folder in src/*/; do
    [[ -v place[$(basename "$folder")] ]] || wrong "docs/architecture.md does not list $folder"
done

while IFS=: read -r file header; do
    header=${header#*[\"<]} header=${header%%[\">]*}
    from=${file#src/} from=${from%%/*} to=${header%%/*}
    if [[ $header == nccl.h && $from != compat ]]; then
        wrong "$file includes nccl.h, which is for compat alone"
    elif [[ $to == .. ]]; then
        wrong "$file includes $header; name it from src/"
    elif [[ $to != "$from" && $header == */* && -e src/$header ]]; then
        ((${place[$to]:-0} > ${place[$from]:-${#place[@]}})) ||
            wrong "$file includes $header, which is not below it"
    fi
done < <(grep -rE '^\s*#\s*include\b' compat include src)
exit "$status"
