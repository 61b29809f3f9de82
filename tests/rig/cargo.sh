# shellcheck shell=bash
# One profile and one set of flags, so that a single build serves lints, tests and images.

# Naming the target keeps the static flag away from build scripts and macros, which cannot take it.
use_static_build() {
  has cargo || die "cargo is missing; install Rust with rustup"
  CARGO_BUILD_TARGET=$(rustc --print host-tuple)
  local triple=${CARGO_BUILD_TARGET//-/_}
  export CARGO_BUILD_TARGET "CARGO_TARGET_${triple^^}_RUSTFLAGS=-Ctarget-feature=+crt-static"
  # Either of these would silently replace the flag above.
  unset RUSTFLAGS CARGO_ENCODED_RUSTFLAGS
}

binaries_folder() {
  echo "${SLATEMILL_BIN:-$(cd "$REPO" && realpath -m "${CARGO_TARGET_DIR:-target}")/$(rustc --print host-tuple)/release}"
}

# SLATEMILL_BIN names a folder of binaries that are already built.
build_binaries() {
  [[ -z ${SLATEMILL_BIN:-} ]] || return 0
  use_static_build
  (cd "$REPO" && cargo build --release --workspace --locked)
}
