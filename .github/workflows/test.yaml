# Not yet run: actionlint has checked this file, but it has never run on GitHub.
name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    services:
      kafka:
        image: apache/kafka:4.0.0
        ports: ["9092:9092"]
    env:
      SLATEMILL_TEST_KAFKA: localhost:9092
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
      - uses: helm/kind-action@v1
        with:
          install_only: true
      - run: .ci/run
