# shellcheck shell=bash disable=SC2154 # test/install/run sets the variables.
# The part of test/install/run that checks the files which tools/package makes.

processor=$(uname -m)
declare -A conda_platform=([x86_64]=linux-64 [aarch64]=linux-aarch64)
declare -A debian_architecture=([x86_64]=amd64 [aarch64]=arm64)

# one_file PATH...: prints the expansion of a pattern, which must match exactly one file.
one_file() {
    [[ $# == 1 && -f $1 ]] || fail "expected one package, and found: $*"
    realpath "$1"
}

# install_without_compiler NAME COMMAND...: on its PATH, every compiler fails.
install_without_compiler() {
    local compiler started=$EPOCHREALTIME
    mkdir -p "$scratch/no-compilers"
    for compiler in cc gcc c++ g++ clang nvcc meson ninja; do
        ln -sf /bin/false "$scratch/no-compilers/$compiler"
    done
    expect 0 env PATH="$scratch/no-compilers:$PATH" "${@:2}"
    echo "$1: installed in $(((${EPOCHREALTIME/[.,]/} - ${started/[.,]/}) / 1000)) ms"
}

# check_doctor WEFT...
check_doctor() {
    expect 0 "$@" doctor --maxbytes 64k
    said "Checked all-reduce"
}

# conda_environment NAME PACKAGE...
conda_environment() {
    expect 0 micromamba create --yes --prefix "$scratch/$1" --override-channels --channel conda-forge "${@:2}"
}

# check_wheel FILE
check_wheel() {
    expect 0 python3 -m venv "$scratch/venv"
    install_without_compiler wheel "$scratch/venv/bin/pip" install --no-index "$1"
    check_doctor "$scratch/venv/bin/weft"
    check_command "$scratch/venv"
    check_module "$scratch/venv" "$scratch/venv/bin/python"

    expect 0 "$scratch/venv/bin/pip" uninstall --yes weft-nccl
    expect 0 find "$scratch/venv" -type f -path "$scratch/venv/*weft*"
    never_said weft
    expect 0 "$scratch/venv/bin/pip" install --no-index --target "$scratch/target" "$1"
    PYTHONPATH=$scratch/target check_module "$scratch/target" "$scratch/venv/bin/python"
    echo "wheel: ok"
}

# check_conda FILE
check_conda() {
    conda_environment conda python=3.10
    install_without_compiler conda micromamba install --yes --offline --prefix "$scratch/conda" "$1"
    expect 0 find "$scratch/conda" -name 'libnccl*' -not -path '*/lib/weft/*'
    never_said nccl
    check_doctor "$scratch/conda/bin/weft"
    check_prefix "$scratch/conda" "$scratch/conda/lib/pkgconfig"
    check_module "$scratch/conda" "$scratch/conda/bin/python"
    echo "conda: ok"
}

# check_deb FILE: runs in a mount namespace of its own, where overlays keep the system unchanged.
check_deb() {
    local folder
    for folder in usr etc var; do
        mkdir -p "$scratch/overlay/$folder/"{upper,work}
        mount -t overlay overlay "/$folder" \
            -o userxattr -o "lowerdir=/$folder,upperdir=$scratch/overlay/$folder/upper,workdir=$scratch/overlay/$folder/work"
    done
    install_without_compiler deb dpkg --install "$1"
    expect 0 dpkg --verify weft-nccl
    never_said /usr/bin/weft
    check_doctor /usr/bin/weft
    check_prefix /usr /usr/lib/pkgconfig
    check_module /usr /usr/bin/python3

    expect 0 ldconfig
    expect 0 ldconfig --print-cache
    never_said weft
    expect 0 dpkg --listfiles weft-nccl
    output=$(grep -v ^/usr/lib/weft/ <<<"$output")
    never_said libnccl
    never_said ld.so

    expect 0 dpkg --purge weft-nccl
    [[ ! -e /usr/lib/weft ]] || fail "dpkg --purge left $(find /usr/lib/weft)"
    echo "deb: ok"
}

# check_old_glibc PROCESSOR DEB: runs the binaries on glibc 2.28, with no other library at hand.
check_old_glibc() {
    local root=$scratch/glibc-$1 sysroot=$scratch/tools/$1-conda-linux-gnu/sysroot launch
    expect 0 dpkg-deb --extract "$2" "$root"
    expect 0 readelf --dynamic "$root/usr/bin/weft" "$root/usr/lib/weft/libnccl.so.2"
    never_said PATH
    if [[ $1 == "$processor" ]]; then
        cp -a "$sysroot"/lib* "$root"
        mkdir "$root"/{dev,proc,sys,tmp}
        # shellcheck disable=SC2016 # The inner shell expands them.
        launch=(unshare --map-root-user --mount sh -ec '
            for folder in dev proc sys; do mount --rbind "/$folder" "$0/$folder"; done
            TMPDIR=/tmp exec chroot "$0" /usr/bin/weft "$@"' "$root")
        check_doctor "${launch[@]}"
    elif command -v "qemu-$1" >/dev/null; then
        launch=(env WEFT_DEVICE=host "qemu-$1" -L "$sysroot" "$root/usr/bin/weft")
    else
        echo "$1 on glibc 2.28: skipped, as qemu-$1 is not installed"
        return
    fi
    expect 0 "${launch[@]}" bench all_reduce --ranks 2 -b 8 -e 64k -f 8 -n 2
    said "wrong elements: 0 OK"
    echo "$1 on glibc 2.28: ok"
}

# check_packages FOLDER
check_packages() {
    local wheel conda deb kind
    need_programs micromamba dpkg unshare readelf python3
    unshare --map-root-user --mount true || skip "cannot make a mount namespace"
    wheel=$(one_file "$1"/weft_nccl-*-manylinux_2_28_"$processor".whl)
    conda=$(one_file "$1"/weft-nccl-*-"${conda_platform[$processor]/-/_}"_*.conda)
    deb=$(one_file "$1"/weft-nccl_*_"${debian_architecture[$processor]}".deb)
    # Conda would take a package of the same name from its cache, though it has been built again.
    export CONDA_PKGS_DIRS=$scratch/conda-cache

    check_wheel "$wheel"
    check_conda "$conda"
    # A new shell is needed to enter the namespace. It is given this one's functions.
    top=$top nvcc=$nvcc scratch=$scratch unshare --map-root-user --mount \
        bash -euo pipefail -c "$(declare -f); check_deb \"\$0\"" "$deb"

    conda_environment tools auditwheel sysroot_linux-{64,aarch64}=2.28
    for kind in x86_64 aarch64; do
        if ! compgen -G "$1/weft_nccl-*_$kind.whl" >/dev/null; then
            echo "$kind: skipped, as there are no packages for it"
            continue
        fi
        expect 0 "$scratch/tools/bin/auditwheel" show "$(one_file "$1"/weft_nccl-*_"$kind".whl)"
        output=$(tr '\n' ' ' <<<"$output")
        rows 1 "consistent with the following platform tag: +\"manylinux_2_28_$kind\""
        echo "$kind auditwheel: ok"
        deb=$(one_file "$1"/weft-nccl_*_"${debian_architecture[$kind]}".deb)
        check_old_glibc "$kind" "$deb"
    done
}
