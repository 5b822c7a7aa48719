# Runs matrices/nightly.toml on self-hosted GPU runners, and publishes the page. See docs/nightly.md.
# Never add a pull_request trigger: it would let a stranger run code on those machines.
name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

# Each night builds on the history that the one before it saved.
concurrency: nightly

env:
  GFXMATRIX: nightly/gfxmatrix

jobs:
  prepare:
    # Set this variable once the runners are there; without them the jobs would only wait.
    if: vars.NIGHTLY_ENABLED == 'true' || github.event_name == 'workflow_dispatch'
    # An old glibc, so that the binary starts on the GPU runners.
    runs-on: ubuntu-22.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install stable --profile minimal && cargo +stable build --release --locked
      - uses: actions/cache/restore@v4
        with:
          path: nightly/history
          key: nightly-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nightly-history-
      # An artifact keeps neither modes nor hard links; an archive does.
      - run: mkdir -p nightly && cp target/release/gfxmatrix nightly/ && tar -czf kit.tar.gz nightly
      - uses: actions/upload-artifact@v4
        with:
          name: kit
          path: kit.tar.gz
          retention-days: 3
          overwrite: true

  plan:
    needs: prepare
    # It needs no GPU, but it pulls the images, which are too large for a hosted runner.
    runs-on: [self-hosted, linux]
    timeout-minutes: 120
    outputs:
      jobs: ${{ steps.plan.outputs.jobs }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          name: kit
      - run: tar -xzf kit.tar.gz
      - id: plan
        run: scripts/nightly plan
      - uses: actions/upload-artifact@v4
        with:
          name: plan
          path: nightly/plan
          overwrite: true

  run:
    needs: plan
    name: ${{ matrix.gfx }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.jobs) }}
    # Give each runner its GPU's target as a label.
    runs-on: [self-hosted, linux, "${{ matrix.gfx }}"]
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          name: kit
      - uses: actions/download-artifact@v5
        with:
          name: plan
          path: nightly/plan
      - run: tar -xzf kit.tar.gz
      - run: scripts/nightly run "$GFX"
        env:
          GFX: ${{ matrix.gfx }}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: output-${{ matrix.gfx }}
          # With a wildcard, the artifact keeps the folder that is named for the target.
          path: nightly/outputs/*
          retention-days: 14
          overwrite: true

  publish:
    needs: [plan, run]
    # A failed cell is what the page is there to show.
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-22.04
    timeout-minutes: 30
    permissions:
      contents: read
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          name: kit
      - uses: actions/download-artifact@v5
        with:
          name: plan
          path: nightly/plan
      - uses: actions/download-artifact@v5
        with:
          pattern: output-*
          merge-multiple: true
          path: nightly/outputs
      - run: tar -xzf kit.tar.gz
      # It fails if a target is missing, after it has written the site for the others.
      - id: publish
        run: scripts/nightly publish
      - if: ${{ !cancelled() && steps.publish.outputs.site }}
        uses: actions/cache/save@v4
        with:
          path: nightly/history
          key: nightly-history-${{ github.run_id }}-${{ github.run_attempt }}
      - if: ${{ !cancelled() && steps.publish.outputs.site }}
        uses: actions/upload-pages-artifact@v4
        with:
          name: pages-${{ github.run_attempt }}
          path: ${{ steps.publish.outputs.site }}
      - if: ${{ !cancelled() && steps.publish.outputs.site }}
        id: deploy
        uses: actions/deploy-pages@v4
        with:
          artifact_name: pages-${{ github.run_attempt }}
