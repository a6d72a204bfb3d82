# shellcheck shell=bash
# The set-up that run.sh, test.sh and .ci/run share. It writes only to stderr, and leaves the working folder alone.

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
build=$root/build
venv=${XDG_CACHE_HOME:-$HOME/.cache}/kvscope/venv

fail() {
    echo "$*" >&2
    exit 2
}

# announce WHAT NAME...
announce() {
    echo "KVScope is about to install $1:" >&2
    shift
    echo "$*" | fold --spaces --width=100 | sed 's/^/    /' >&2
}

# install_missing [--may-remove] PACKAGE...
# Without the option, apt stops rather than remove a package that conflicts.
install_missing() {
    local removal=--no-remove missing=() as_root=() package
    if [[ $1 == --may-remove ]]; then
        removal=--remove
        shift
    fi
    command -v apt-get >/dev/null ||
        fail "This script needs Debian or Ubuntu. Elsewhere, install the equivalents of these and build with CMake: $*"
    for package in "$@"; do
        dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
            missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0

    if ((EUID != 0)); then
        command -v sudo >/dev/null || fail "Packages are missing. As root, run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    announce "these Debian packages and what they depend on, with ${as_root[*]:+sudo }apt-get" "${missing[@]}"
    # One broken third-party source fails the update, though the lists that matter here have arrived.
    "${as_root[@]}" apt-get update -q >&2 || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qy --no-install-recommends "$removal" "${missing[@]}" >&2
}

# install_for_product [MORE_PACKAGES...]
install_for_product() {
    # The distribution's own may be too old, so they are the user's to choose. CMake checks their versions.
    command -v cmake >/dev/null || fail "KVScope needs CMake 4.4 or later on the PATH."
    command -v "${CXX:-c++}" >/dev/null || fail "KVScope needs GCC 16 or later, on the PATH or named in CXX."
    local packages=(
        ninja-build pkg-config ccache ca-certificates
        qt6-base-dev qt6-svg-dev qt6-qpa-plugins libqcustomplot-dev fonts-dejavu-core
        nlohmann-json3-dev libdnnl-dev libhwy-dev libpcre2-dev libutf8proc-dev
        libcli11-dev libzstd-dev libssl-dev
    )
    # The flavours of libcurl conflict with each other, and any of them will do.
    pkg-config --exists libcurl 2>/dev/null || packages+=(libcurl4-openssl-dev)
    [[ -z ${WAYLAND_DISPLAY:-} ]] || packages+=(qt6-wayland)
    install_missing "${packages[@]}" "$@"
}

install_for_tests() {
    install_for_product librapidcheck-dev xvfb xauth python3-venv
    local requirements=$root/tests/requirements.txt
    local pip=("$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$requirements")
    # Without an index, this succeeds only if nothing is missing.
    if "${pip[@]}" --no-index 2>/dev/null; then return; fi
    announce "these Python packages and what they depend on (5 GB) into $venv" \
        "$(grep --only-matching '^[a-z][^ ]*' "$requirements" | xargs --delimiter='\n')"
    [[ -x $venv/bin/pip ]] || python3 -m venv "$venv" >&2
    "${pip[@]}" >&2
}

# configure [CMAKE_OPTION...]
# Unlike -G, the variable lets a folder that was made with another generator keep it.
configure() {
    # Each architecture compiles all kernels again, so this machine's will do, or with no GPU any one.
    local architecture=80-real
    ! has_gpu || architecture=native
    CUDAARCHS=${CUDAARCHS:-$architecture} \
    CMAKE_GENERATOR=Ninja cmake -S "$root" -B "$build" -DKVSCOPE_WINDOW=ON "$@" >&2
}

has_gpu() {
    nvidia-smi --list-gpus 2>/dev/null | grep -q '^GPU'
}

# compile TARGET...
compile() {
    cmake --build "$build" --parallel "$(nproc)" --target "$@" >&2
}
