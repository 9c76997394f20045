# Copy this to .github/workflows/. Your repository needs policy.txt and labelled.csv.
name: Guard

on:
  pull_request:
    paths: [policy.txt, labelled.csv]
  push: # stores the baseline run where every pull request can read it
    branches: [main]
    paths: [policy.txt, labelled.csv]

permissions:
  contents: read
  pull-requests: write

env:
  MODEL: ${{ vars.GUARD_MODEL }} # a hosted chat model, as in openai:NAME

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install guardeval
        run: pip install "$SOURCE"
        env:
          SOURCE: ${{ vars.GUARDEVAL_SOURCE }} # git+https://... at a fixed commit

      - name: Read the policy on main
        run: git show origin/main:policy.txt > baseline.txt
      - name: Keep the baseline run
        uses: actions/cache@v4
        with:
          path: runs/baseline
          key: guard-${{ env.MODEL }}-${{ hashFiles('baseline.txt', 'labelled.csv') }}
      - name: Evaluate the baseline, unless it was kept
        run: >
          guardeval eval "$MODEL" --guard generic --policy baseline.txt
          --benchmark labelled.csv --split test --run runs/baseline
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}

      - name: Evaluate the new policy
        if: github.event_name == 'pull_request'
        run: >
          guardeval eval "$MODEL" --guard generic --policy policy.txt
          --benchmark labelled.csv --split test --run runs/candidate
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
      - name: Gate
        if: github.event_name == 'pull_request'
        run: guardeval compare runs/baseline runs/candidate --fail-below 2 --format markdown > gate.md
      - name: Post the verdict, also when the gate failed
        if: ${{ !cancelled() && hashFiles('gate.md') != '' }}
        run: gh pr comment "$NUMBER" --body-file gate.md
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
