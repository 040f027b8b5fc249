# shellcheck shell=bash
# Sourced by the scripts that build: installs what is missing, and runs Meson.
# It moves to the top of the repository.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
deps=$PWD/.deps
nccl_version=2.32.7
latest_nccl=$deps/nccl-$nccl_version
missing_packages=()
apt_updated=false

say() {
    printf '== %s\n' "$*"
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# Debian packages

run_apt() {
    local sudo=()
    if ((EUID != 0)); then
        have sudo || die "cannot install packages without root or sudo: as root, run apt-get $*"
        sudo=(sudo)
    fi
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -q "$@"
}

update_apt() {
    have apt-get || die "there is no apt-get here: install the equivalent of these Debian packages: $*"
    if ((EUID == 0)) || have sudo; then
        # One unreachable repository need not be the one that matters.
        $apt_updated || run_apt update || say "apt-get update failed; trying the lists at hand"
        apt_updated=true
    fi
}

# want PACKAGE TEST...: notes that PACKAGE is missing, unless the command TEST succeeds.
want() {
    "${@:2}" &>/dev/null || missing_packages+=("$1")
}

install_missing() {
    ((${#missing_packages[@]} > 0)) || return 0
    say "installing ${missing_packages[*]}"
    update_apt "${missing_packages[@]}"
    run_apt install -y --no-install-recommends "${missing_packages[@]}" ||
        die "apt-get could not install ${missing_packages[*]}"
    missing_packages=()
}

# compiles TEXT FLAG...: whether the preprocessor accepts TEXT.
compiles() {
    cc -E "${@:2}" - <<<"$1" &>/dev/null
}

want_build_tools() {
    want gcc have cc
    want libc6-dev compiles '#include <stdio.h>'
    want libibverbs-dev compiles '#include <infiniband/verbs.h>'
    want libssl-dev compiles '#include <openssl/ssl.h>'
    want g++ have g++ # for nvcc
    want meson have meson
    want ninja-build have ninja
    want pkg-config have pkg-config
}

# For test/vm/rxe-vm, whose kernel is Debian's and whose guest is x86-64.
want_guest_tools() {
    [[ $(uname -m) == x86_64 ]] && have apt-get || return 0
    want qemu-system-x86 have qemu-system-x86_64
    want busybox-static dpkg -s busybox-static
    want cpio have cpio
    want kmod have kmod
    want ibverbs-providers test -e /etc/libibverbs.d/rxe.driver
    # The kernel is found through apt's lists, which container images leave out.
    [[ -d $deps/rxe-vm/default ]] || apt-cache show linux-image-amd64 &>/dev/null || update_apt
}

# conda-forge

conda_alternative=", or pass -Dtoolkit and -Dnccl_include"

# conda_create FOLDER ARGUMENT...: keeps its downloads out of the user's own conda folders.
conda_create() {
    local conda
    for conda in micromamba mamba conda; do
        have "$conda" && break
    done
    have "$conda" ||
        die "installing from conda-forge needs micromamba, mamba or conda on PATH: install one$conda_alternative"

    rm -rf "$1"
    CONDA_PKGS_DIRS=$deps/downloads "$conda" create --yes --prefix "$1" \
        --override-channels --channel conda-forge "${@:2}" ||
        die "$conda could not install ${*:2} from conda-forge"
    rm -rf "$deps/downloads"
}

# CUDA and nccl.h

# cuda_compiles FOLDER TEXT: whether TEXT compiles against the toolkit in FOLDER.
cuda_compiles() {
    local folder flags=()
    for folder in "$1"/include "$1"/targets/*/include; do
        flags+=(-isystem "$folder")
    done
    compiles "$2" "${flags[@]}"
}

is_usable_cuda() {
    [[ -x $1/bin/nvcc ]] && cuda_compiles "$1" '
#include <cuda.h>
#include <cuda_runtime.h>
#if CUDA_VERSION < 12000
#error
#endif'
}

has_usable_nccl() {
    cuda_compiles "$1" '
#include <nccl.h>
#if NCCL_VERSION_CODE < 21800
#error
#endif'
}

install_cuda() {
    # CUDA 12 serves older drivers too, but its math headers clash with glibc's from 2.41.
    local version=12.9
    compiles '
#include <features.h>
#if __GLIBC_PREREQ(2, 41)
#error
#endif' || version=13

    say "found no CUDA 12 or later: installing nvcc $version from conda-forge into $deps/cuda"
    conda_create "$deps/cuda" cuda-nvcc-impl cuda-cudart-dev cuda-cccl "cuda-version=$version"
    touch "$deps/cuda/.complete"
}

install_nccl_header() {
    say "found no nccl.h from 2.18 or later: taking it from conda-forge's NCCL (a 330 MB download)"
    conda_create "$deps/nccl-package" --no-deps 'nccl>=2.18,<2.33'
    mkdir -p "$deps/nccl"
    mv "$deps/nccl-package/include/nccl.h" "$deps/nccl/"
    rm -rf "$deps/nccl-package"
}

# Puts NCCL's headers and their licence in $latest_nccl, from NVIDIA's wheel, a 200 MB download.
need_latest_nccl() {
    local download=$deps/nccl-download
    [[ -e $latest_nccl/License.txt ]] && return
    rm -rf "$download" "$latest_nccl"
    python3 -m venv "$download/venv" &&
        "$download/venv/bin/pip" install --quiet --no-deps --no-cache-dir --target "$download/wheel" \
            "nvidia-nccl-cu13==$nccl_version" &&
        mv "$download/wheel/nvidia/nccl/include" "$latest_nccl" &&
        mv "$download"/wheel/*.dist-info/licenses/License.txt "$latest_nccl" &&
        rm -rf "$download"
}

# Sets cuda_home.
find_cuda() {
    local nvcc candidates=(${CUDA_HOME:+"$CUDA_HOME"})
    if nvcc=$(command -v nvcc); then
        candidates+=("$(dirname "$(dirname "$(realpath "$nvcc")")")")
    fi
    for cuda_home in "${candidates[@]}" /usr/local/cuda; do
        is_usable_cuda "$cuda_home" && return
    done
    cuda_home=$deps/cuda
    [[ -e $cuda_home/.complete ]] || install_cuda
}

# Sets nccl_include, to nothing if the toolkit or the system has the header.
find_nccl() {
    nccl_include=
    has_usable_nccl "$cuda_home" && return
    nccl_include=$deps/nccl
    [[ -e $nccl_include/nccl.h ]] || install_nccl_header
}

# Installs the build's needs, and every other package that `want` has noted.
set_up() {
    want_build_tools
    install_missing
    find_cuda
    find_nccl
}

# build FOLDER MESON_OPTION...
build() {
    local again=()
    [[ -e $1/build.ninja ]] && again=(--reconfigure)
    meson setup "${again[@]}" "$1" -Dtoolkit="$cuda_home" -Dnccl_include="$nccl_include" "${@:2}" &&
        ninja -C "$1"
}
