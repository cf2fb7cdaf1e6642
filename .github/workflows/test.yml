name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    env:
      CARGO_INCREMENTAL: "0"
      # Pinned, since each release of clippy finds new faults.
      RUSTUP_TOOLCHAIN: 1.95.0
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          cache: false
      - uses: actions/setup-java@v4
        with:
          distribution: temurin
          java-version: "17"
      - uses: actions/setup-dotnet@v4
        with:
          dotnet-version: 8.0.x
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install Rust and the system's tools
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends \
            cmake etcd-client etcd-server iproute2 maven pkg-config
      - name: Let the console's tests use the runner's Chrome, unless it has Chromium
        run: command -v chromium || sudo ln -s "$(command -v google-chrome)" /usr/local/bin/chromium
      - name: Let RocketMQ run in a network namespace of its own
        run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - name: Make room, since the broker refuses a disk that is 90% full
        run: sudo rm -rf /usr/local/lib/android
      - run: make test
