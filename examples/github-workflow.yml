# A job whose install reaches only npm's registry, and whose tests reach no host.
# Copy this file to PROJECT/.github/workflows, and keep outgate's source in the submodule tools/outgate.

name: Test
on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: true
          persist-credentials: false
      - uses: ./tools/outgate
        with:
          flags: --registry npm --download-only --fail-on-block
          run: npm ci
      - run: outgate run -- npm test
