name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        stage: [lint, readme, oldest, newest, openhands, openhands-ai, openhands-v0, harbor, toolathlon]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - if: matrix.stage == 'harbor'
        run: sudo apt-get update && sudo apt-get install -y tmux
      - run: bash .ci/run ${{ matrix.stage }}
