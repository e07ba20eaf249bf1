# Sourced by the scripts beside it. Each step does nothing when its work is already done.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

BUILD_PACKAGES=(
    build-essential nasm pkg-config patchelf python3-dev python3-venv
    llvm-19-dev libpolly-19-dev libzstd-dev zlib1g-dev libffi-dev libxml2-dev libz3-dev
)

fail() {
    echo "fieldnote: $*" >&2
    exit 1
}

install_system_packages() {
    command -v apt-get >/dev/null || fail "this script is for Debian and Ubuntu. Elsewhere, install the equivalents" \
        "of these packages and run 'pip install .': $*"
    local package missing=() as_root=()
    for package in "$@"; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    echo "Installing ${missing[*]}"
    "${as_root[@]}" apt-get update -qq &&
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends "${missing[@]}" ||
        fail "could not install these packages, which needs root and a release that has LLVM 19: ${missing[*]}"
}

check_rust() {
    local needed found
    PATH=$PATH:$HOME/.cargo/bin
    needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    found=$(rustc --version 2>/dev/null | cut -d' ' -f2) || true
    printf '%s\n' "$needed" "${found:-0}" | sort -VC ||
        fail "Rust $needed or newer is needed (found: ${found:-none}). Get it from https://rustup.rs"
}

enter_environment() {
    if [[ ! -x .venv/bin/pip ]]; then
        "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
            fail "Python 3.11 or newer is needed. Set PYTHON to one."
        "${PYTHON:-python3}" -m venv .venv
    fi
    unset PYTHONPATH
    source .venv/bin/activate
    export PYO3_PYTHON=$PWD/.venv/bin/python PIP_DISABLE_PIP_VERSION_CHECK=1
}

# Leaves one manylinux wheel in dist/, and its name in $wheel. It is built again only if a source has changed.
build_wheel() {
    local sources=(Cargo.* pyproject.toml README.md LICENSE-* install/backend engine kernel-server)
    wheel=$(echo dist/fieldnote-*.whl)
    [[ -f $wheel && -z $(find "${sources[@]}" -name __pycache__ -prune -o -newer "$wheel" -type f -print -quit) ]] && return
    echo "Building fieldnote; the first time takes several minutes"
    rm -f dist/fieldnote-*.whl
    touch .venv/build-started
    pip install --quiet 'maturin>=1.9,<2'
    # maturin copies in the libraries that manylinux does not promise, and finds the oldest glibc that will do.
    pip wheel --quiet --no-build-isolation --no-deps --wheel-dir dist . \
        --config-settings maturin.build-args='--compatibility pypi --auditwheel repair'
    wheel=$(echo dist/fieldnote-*.whl)
    touch --reference .venv/build-started "$wheel"
}

# Installs that wheel with the given extras, unless that is done.
install_wheel() {
    local stamp=.venv/installed-$1
    [[ $stamp -nt $wheel ]] && return
    pip install --quiet --force-reinstall --no-deps "$wheel"
    pip install --quiet "${wheel}[$1]"
    touch "$stamp"
}

# prepare [SYSTEM_PACKAGE...]
prepare() {
    check_rust
    install_system_packages "${BUILD_PACKAGES[@]}" "$@"
    enter_environment
    build_wheel
}
