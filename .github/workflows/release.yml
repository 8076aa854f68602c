# Builds the library on each platform, joins them in one jar, runs that jar on each, and drafts a release.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  library:
    strategy:
      matrix:
        include:
          - { platform: linux-x86_64, runner: ubuntu-24.04 }
          - { platform: linux-aarch64, runner: ubuntu-24.04-arm }
          - { platform: darwin-aarch64, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/tools
      - run: make library
      - uses: actions/upload-artifact@v4
        with:
          name: library-${{ matrix.platform }}
          path: build/libraries
          if-no-files-found: error

  jar:
    needs: library
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/tools
      - uses: actions/download-artifact@v4
        with:
          pattern: library-*
          path: build/libraries
          merge-multiple: true
      - run: make assemble && cp bundle/published-pom.xml dist/lancet-spark.pom
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
          if-no-files-found: error

  test:
    needs: jar
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
        spark: [3.5.10, 4.1.4]
        include:
          - { runner: ubuntu-24.04, spark: 3.4.4 }
          - { runner: ubuntu-24.04, spark: 4.0.5 }
          - { runner: ubuntu-24.04, spark: 3.4.3_2.13 }
          - { runner: ubuntu-24.04, spark: 3.5.10_2.13 }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/tools
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - run: make test-jar SPARK=${{ matrix.spark }}

  release:
    if: github.ref_type == 'tag'
    needs: test
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - run: |
          sha256sum lancet-spark.jar > lancet-spark.jar.sha256
          gh release create "$GITHUB_REF_NAME" --draft --repo "$GITHUB_REPOSITORY" --generate-notes lancet-spark.*
        env:
          GH_TOKEN: ${{ github.token }}
