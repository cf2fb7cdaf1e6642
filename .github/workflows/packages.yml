# Builds each platform's libraries on its own runner, packs them all, and tries the packages on each
# runner. A tag such as v0.2.0 also attaches them to a release.
name: Packages

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux-x86_64-gnu, runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { platform: linux-x86_64-musl, runner: ubuntu-24.04, target: x86_64-unknown-linux-musl }
          - { platform: linux-aarch64-gnu, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { platform: linux-aarch64-musl, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl }
          - { platform: windows-x86_64, runner: windows-2025, target: x86_64-pc-windows-gnu }
          - { platform: macos-x86_64, runner: macos-15-intel, target: x86_64-apple-darwin }
          - { platform: macos-aarch64, runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.94.0 --profile minimal --target ${{ matrix.target }}
      - run: packaging/build-native native/${{ matrix.platform }} ${{ matrix.platform }}
        env: { RUSTUP_TOOLCHAIN: 1.94.0 }
      # An artifact would lose the files' modes.
      - run: tar -cf ${{ matrix.platform }}.tar native
      - uses: actions/upload-artifact@v4
        with:
          name: native-${{ matrix.platform }}
          path: ${{ matrix.platform }}.tar

  pack:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with: { go-version: stable, cache: false }
      - uses: actions/setup-dotnet@v4
        with: { dotnet-version: 8.0.x }
      - uses: actions/download-artifact@v4
        with: { pattern: native-*, merge-multiple: true, path: target }
      - run: sudo apt-get install --yes patchelf
      - run: |
          for archive in target/*.tar; do tar -xf "$archive" -C target; done
          make pack PLATFORMS="$(cd target/native && echo *)"
      - uses: actions/upload-artifact@v4
        with: { name: dist, path: dist }

  try:
    needs: pack
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux-x86_64-gnu, runner: ubuntu-24.04, python: "3.10" }
          - { platform: linux-x86_64-musl, runner: ubuntu-24.04 }
          - { platform: linux-aarch64-gnu, runner: ubuntu-24.04-arm, python: "3.11" }
          - { platform: linux-aarch64-musl, runner: ubuntu-24.04-arm }
          - { platform: windows-x86_64, runner: windows-2025, python: "3.12" }
          - { platform: macos-x86_64, runner: macos-15-intel, python: "3.13" }
          - { platform: macos-aarch64, runner: macos-15, python: "3.14" }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: { name: dist, path: dist }
      - if: matrix.python
        uses: actions/setup-python@v5
        with: { python-version: "${{ matrix.python }}" }
      - if: matrix.python
        uses: actions/setup-go@v5
        with: { go-version: stable, cache: false }
      - if: matrix.python
        uses: actions/setup-dotnet@v4
        with: { dotnet-version: 8.0.x }
      - if: matrix.python
        run: tests/platforms/natively dist ${{ matrix.platform }}
      - if: ${{ !matrix.python }}
        run: >-
          docker run --rm --volume "$PWD:/rmqcore" --workdir /rmqcore alpine:3.22 sh -c
          'apk add bash g++ go python3 py3-pip dotnet8-sdk && tests/platforms/natively dist ${{ matrix.platform }}'

  release:
    if: github.ref_type == 'tag'
    needs: try
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with: { name: dist, path: dist }
      # A release holds no folders. Unpacked beside the other files, this one meets SHA256SUMS.
      - run: |
          cd dist
          test -e "rmqcore-${GITHUB_REF_NAME#v}.tar.gz"
          tar -czf goproxy.tar.gz goproxy && rm -r goproxy
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --notes "See CHANGELOG.md." ./*
        env:
          GH_TOKEN: ${{ github.token }}
