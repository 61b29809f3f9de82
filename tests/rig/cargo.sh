# shellcheck shell=bash
# One set of flags, so that a single build serves lints, tests and images.

# Tests run the quick build. Benchmarks and release archives set this to "release".
PROFILE=${SLATEMILL_PROFILE:-dev}

# Naming the target keeps the static flag away from build scripts and macros, which cannot take it.
use_static_build() {
  has cargo || die "cargo is missing; install Rust with rustup"
  CARGO_BUILD_TARGET=$(rustc --print host-tuple)
  local triple=${CARGO_BUILD_TARGET//-/_}
  export CARGO_BUILD_TARGET "CARGO_TARGET_${triple^^}_RUSTFLAGS=-Ctarget-feature=+crt-static" OPENSSL_STATIC=1
  # Either of these would silently replace the flag above.
  unset RUSTFLAGS CARGO_ENCODED_RUSTFLAGS
}

binaries_folder() {
  local target
  target=$(cd "$REPO" && realpath -m "${CARGO_TARGET_DIR:-target}")
  echo "${SLATEMILL_BIN:-$target/$(rustc --print host-tuple)/${PROFILE/dev/debug}}"
}

# SLATEMILL_BIN names a folder of binaries that are already built.
build_binaries() {
  [[ -z ${SLATEMILL_BIN:-} ]] || return 0
  local packages=(--workspace)
  # These are tests, and no release needs them.
  [[ $PROFILE == dev ]] || packages+=(--exclude slatemill-simulation --exclude slatemill-fuzz)
  use_static_build
  install_build_libraries
  (cd "$REPO" && cargo build --profile "$PROFILE" "${packages[@]}" --locked)
}
