name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  AWS_ACCESS_KEY_ID: test
  AWS_SECRET_ACCESS_KEY: test
  AWS_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  suite:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - uses: Swatinem/rust-cache@v2
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      # It installs OpenTofu with the runner's conda.
      - run: .ci/run

  minimum-rust:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    env:
      RUSTUP_TOOLCHAIN: 1.94.1
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: Swatinem/rust-cache@v2
      - run: cargo check --workspace --all-features --locked

  dynamodb:
    name: dynamodb (${{ matrix.service }})
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - {service: localstack, port: 4566}
          - {service: dynamodb-local, port: 8000}
    env:
      COMPOSE_FILE: localstack/compose.yaml
      ROWFOLD_TEST_ENDPOINT: http://127.0.0.1:${{ matrix.port }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: Swatinem/rust-cache@v2
      - run: docker compose up --wait ${{ matrix.service }}
        env:
          LOCALSTACK_AUTH_TOKEN: ${{ secrets.LOCALSTACK_AUTH_TOKEN }}
      - name: Wait for the endpoint
        run: curl --silent --output /dev/null --retry 30 --retry-delay 1 --retry-all-errors "$ROWFOLD_TEST_ENDPOINT"
      - run: cargo test --test suite dynamodb
      - if: failure()
        run: docker compose logs ${{ matrix.service }}
