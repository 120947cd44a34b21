name: Real controllers and guests

on:
  schedule:
    - cron: "17 3 * * 1,4"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - name: Install Rust
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
      - uses: actions/setup-go@v6
        with: {go-version: "1.26", cache: false}
      - name: Run the tests
        # Before the job's own limit, which would leave no logs.
        timeout-minutes: 80
        # As root, which building the guest takes. The runner's own conda installs Kubernetes.
        run: |
          mkdir /tmp/lab
          sudo --preserve-env env PATH="$PATH" TMPDIR=/tmp/lab tests/real/run
      - name: Gather the logs
        if: failure()
        run: sudo find /tmp/lab -name '*.log' -print0 | sudo tar --create --gzip --null --files-from=- --file=logs.tar.gz
      - uses: actions/upload-artifact@v4
        if: failure()
        with: {name: logs, path: logs.tar.gz, retention-days: 14}
