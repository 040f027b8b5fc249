#!/bin/bash
# Holds the library to its export map, and the compatibility page to both and to the settings.
# The map must also have every name that frameworks look up.
# usage: lists.sh LIBRARY EXPORT_MAP PAGE PRINT_SETTINGS
set -euo pipefail
library=$1 map=$2 page=$3 print_settings=$4
status=0

# compare WHAT ONE_LIST OTHER_LIST
compare() {
    if [[ -z $2 ]] || ! diff <(sort <<<"$2") <(sort <<<"$3"); then
        echo "$1 differ" >&2
        status=1
    fi
}

# The names in the first column of the page's rows whose second column matches.
rows() {
    awk -F ' *[|] *' -v state="^($1)" '$3 ~ state { print $2 }' "$page" | grep -oE "\b($2)\w+"
}

listed=$(grep -oE '\bp?nccl\w+' "$map")
settings=$(NCCL_CONF_FILE=/dev/null "$print_settings" | cut -d = -f 1)

compare "the library's exports (<) and the map (>)" \
    "$(nm --dynamic --defined-only "$library" | awk '{ print $NF }')" "$listed"
compare "the page's functions (<) and the map (>)" \
    "$(rows 'done|accepted|refused' nccl)" "$(grep -v '^p' <<<"$listed")"
compare "the variables that the page calls done (<) and the settings (>)" \
    "$(rows 'done' 'NCCL_|WEFT_')" "$settings"
if sed '/^#/d' "$(dirname "$0")/client_symbols.txt" | xargs -n 1 | grep -Fxv "$listed"; then
    echo "frameworks need these names, which the map lacks" >&2
    status=1
fi
if rows accepted NCCL_ | grep -Fx "$settings"; then
    echo "the page says that these settings have no effect" >&2
    status=1
fi
exit "$status"
