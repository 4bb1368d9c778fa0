name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      full:
        description: Also check the wheel, the oldest versions and Arm
        type: boolean
        default: false

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - name: Make room for several CUDA builds of torch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # One check installs from a git URL.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - name: Install the CUDA compiler
        run: |
          micromamba create --yes --prefix "$RUNNER_TEMP/cuda" --channel conda-forge \
            cuda-nvcc-impl cuda-cudart-static cuda-version=13.0
          echo "CUDACXX=$RUNNER_TEMP/cuda/bin/nvcc" >>"$GITHUB_ENV"
      - run: .ci/run ${{ inputs.full && '--full' || '' }}
