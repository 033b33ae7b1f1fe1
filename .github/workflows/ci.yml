name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    name: ${{ matrix.sessions }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", sessions: "lint,types,reference" }
          - { python: "3.11", sessions: tests }
          - { python: "3.11", sessions: versions(oldest) }
          - { python: "3.12", sessions: versions(3.12) }
          - { python: "3.13", sessions: versions(3.13) }
    env:
      FASTML_FASHION_DIR: /usr/share/datasets/fashion-mnist
      FASTML_WORDNET_DIR: /usr/share/wordnet
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Install real data
        if: matrix.sessions == 'tests'
        run: sudo apt-get update && sudo apt-get install -y dataset-fashion-mnist wordnet-base
      - run: pip install nox uv
      - run: nox --error-on-missing-interpreters
        env:
          NOXSESSION: ${{ matrix.sessions }}

  compare:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # asv clones the checkout, and cannot share a shallow one
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install nox uv
      # HEAD is the pull request merged into its base, which is HEAD's first parent.
      - run: nox -s compare -- HEAD~1 HEAD

  history:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install nox uv
      - run: nox -s history -- HEAD~20..HEAD --steps 5
      - uses: actions/upload-artifact@v4
        with:
          name: asv-site
          path: .asv/html
          include-hidden-files: true
