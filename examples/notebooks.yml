# Runs every notebook of a repository on GitHub Actions. Copy this to .github/workflows/, and set the repository's
# variable FIELDNOTE_WHEEL to the URL or path of fieldnote's wheel.
name: Notebooks
on: [push, pull_request]
permissions:
  contents: read
jobs:
  run:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      FIELDNOTE_WHEEL: ${{ vars.FIELDNOTE_WHEEL }}
      FIELDNOTE_FRAMES: 100 # closes each window, since nobody is there to press Stop
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install "$FIELDNOTE_WHEEL" matplotlib # and whatever else your notebooks import
      - run: git ls-files -z '*.ipynb' | xargs -0 -r -n1 fieldnote run
