name: Install esper
description: Puts esper, esper-diff, just and the tools of the slow lanes on the PATH
inputs:
  repository:
    description: Where esper's source is, as OWNER/NAME. Empty in esper's own repository
  ref:
    description: Its branch, tag or commit
runs:
  using: composite
  steps:
    - shell: bash
      run: |
        sudo apt-get update -qq
        sudo apt-get install -y -qq just clang qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    - id: installed
      shell: bash
      run: echo "path=$(command -v esper-diff)" >>"$GITHUB_OUTPUT"
    - if: steps.installed.outputs.path == '' && inputs.repository != ''
      uses: actions/checkout@v5
      with:
        repository: ${{ inputs.repository }}
        ref: ${{ inputs.ref }}
        path: .esper
        persist-credentials: false
    - if: steps.installed.outputs.path == ''
      uses: actions/cache@v4
      with:
        path: ${{ inputs.repository != '' && '.esper/target' || 'target' }}/release
        key: esper-${{ runner.arch }}-${{ hashFiles(inputs.repository != '' && '.esper/Cargo.lock' || 'Cargo.lock') }}
    - if: steps.installed.outputs.path == ''
      shell: bash
      working-directory: ${{ inputs.repository != '' && '.esper' || '.' }}
      run: |
        rustup toolchain install 1.95 --profile minimal
        rustup override set 1.95
        cargo build --release --locked -p esper-be -p esper-diff
        echo "$PWD/target/release" >>"$GITHUB_PATH"
