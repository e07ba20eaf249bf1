# Sourced by the scripts beside it. Each step does nothing when its work is already done.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

BUILD_PACKAGES=(
    build-essential pkg-config patchelf python3-dev python3-venv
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

# Builds the wheel and installs it with the given extras, unless no source has changed since the last time.
install_fieldnote() {
    local stamp=.venv/installed-$1
    [[ -e $stamp && -z $(find Cargo.* pyproject.toml engine kernel-server -newer "$stamp" -print -quit) ]] && return
    echo "Building fieldnote; the first time takes several minutes"
    touch "$stamp.started"
    pip install --quiet 'maturin>=1.9,<2'
    pip install --quiet --no-build-isolation ".[$1]"
    mv "$stamp.started" "$stamp"
}

# set_up EXTRAS [SYSTEM_PACKAGE...]
set_up() {
    check_rust
    install_system_packages "${BUILD_PACKAGES[@]}" "${@:2}"
    enter_environment
    install_fieldnote "$1"
}
