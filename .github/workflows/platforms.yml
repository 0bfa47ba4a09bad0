# The tests and the wheels on each platform. `.ci/run` has the checks that need only one.
name: Platforms

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test-and-build:
    name: ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        # Linux on x86-64 and on Arm, macOS on Arm, and Windows on x86-64.
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    defaults:
      run:
        shell: bash
    steps:
      # Tests compare files byte for byte, and kernels are known by their source.
      - name: Keep line endings as they are
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip

      - name: Run the tests
        run: |
          python -m pip install -e '.[test]'
          python -m pytest -n auto

      - name: Build the wheel
        run: LUMAGRID_PRECOMPILE=release python -m pip wheel --no-deps --wheel-dir dist .

      - name: Run the demo from the wheel
        working-directory: dist
        run: |
          python -m pip install --force-reinstall --no-deps ./*.whl
          lumagrid info
          lumagrid demo

      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: dist/*.whl
          if-no-files-found: error
