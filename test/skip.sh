# shellcheck shell=bash
# Sourced by tests that need more than an ordinary process.

# skip REASON: CI is meant to have everything, so there it is a failure.
skip() {
    if [[ ${CI:-} == true ]]; then
        echo "${0##*/}: cannot run, but must in CI: $*" >&2
        exit 1
    fi
    echo "${0##*/}: skipped: $*" >&2
    exit 77
}

# need_programs PROGRAM...
need_programs() {
    local program
    for program; do
        command -v "$program" >/dev/null || skip "$program is not installed; tools/check installs it"
    done
}

PATH=$PATH:/usr/sbin:/sbin
