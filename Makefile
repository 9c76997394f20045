# Each target installs what it needs into .venv first. docs/install.md lists the variables.

PYTHON ?= $(firstword $(wildcard .venv/bin/python) python3)

# Values reach the scripts unexpanded and through the environment, so they stay text.
VARIABLES := MODEL MODELS SUITE BENCHMARKS LIMIT SOURCE RUN GUARD ARGS ENGINE
$(foreach name,$(VARIABLES),$(eval override $(name) := $$(value $(name))))
export $(VARIABLES)

.PHONY: help install eval score demo submit bench test test-quick lint format lock

help:
	@echo 'make eval MODEL=...    evaluate a model; also SUITE BENCHMARKS LIMIT SOURCE RUN GUARD ARGS'
	@echo 'make eval MODELS="a b" evaluate several, and rank them'
	@echo 'make submit MODEL=...  the same as Slurm jobs'
	@echo 'make score RUN=...     score a stored run; installs no engine'
	@echo 'make demo              evaluate a small guard on sample rows; needs no GPU'
	@echo 'make install           install only; ENGINE=gpu or ENGINE=cpu overrides the choice'
	@echo 'make test              run the tests; ARGS are for pytest'
	@echo 'make test-quick        run the tests that need no engine, and install none'
	@echo 'make lint              run ruff, mypy and the import rules'
	@echo 'make format            format the code, and fix what ruff can'
	@echo 'make bench             measure speed against two baselines'
	@echo 'make lock              bring requirements/ up to date with pyproject.toml'

install eval score demo submit bench test test-quick lint format lock:
	@"$(PYTHON)" -m scripts $@
