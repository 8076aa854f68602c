name: Tools
description: Installs what the Makefile asks for. The runners have Maven and rustup.
runs:
  using: composite
  steps:
    - uses: actions/setup-java@v4
      with:
        distribution: temurin
        java-version: "17"
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
    - run: rustup toolchain install 1.95.0 --profile minimal && rustup default 1.95.0
      shell: bash
