name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        # The Makefile's JOBS, which together are `make test`.
        job: [lint, unit, e2e, languages]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Install the oldest Rust that is supported
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal --component clippy,rustfmt --target wasm32-unknown-unknown
          rustup default "$version"
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
          cache: false
      - uses: actions/setup-node@v6
        with:
          node-version: 22
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # The scripts use micromamba to install the API server and the other tools.
      - uses: mamba-org/setup-micromamba@v3
      - uses: actions/cache@v5
        with:
          path: |
            ~/.cargo/registry
            ~/.cache/kreflex
          key: ${{ matrix.job }}-${{ hashFiles('Cargo.toml', '**/Cargo.lock', 'scripts/*.sh') }}
      - run: .ci/run job-${{ matrix.job }}
      - if: matrix.job == 'e2e'
        run: .ci/run test-component

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: docker build --file deploy/Dockerfile --tag kreflex .
      - name: Start it as the chart would
        run: docker run --rm --read-only --cap-drop ALL --security-opt no-new-privileges kreflex --version
