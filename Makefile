PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO ?= runs/demo
DATASET ?= demo

.PHONY: demo test lint bench docs

# An extra's stamp records that it is installed, so that later runs need no network.
.PRECIOUS: $(VENV)/installed-%
$(VENV)/installed-%: setup.py
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

demo: $(VENV)/installed-test
	$(BIN)/tfadv --mode=inspect --output_dir=$(DEMO)/data
	$(BIN)/tfadv --mode=pretrain --run_dir=$(DEMO)/encoder --encoder=tiny --steps=200
	$(BIN)/tfadv --mode=finetune --run_dir=$(DEMO)/classifier --init_from=$(DEMO)/encoder --steps=300
	$(BIN)/tfadv --mode=evaluate --model=$(DEMO)/classifier --output_dir=$(DEMO)/report
	$(BIN)/tfadv --mode=predict --model=$(DEMO)/classifier --inputs=demo > $(DEMO)/predictions.csv
	$(BIN)/tfadv --mode=export --model=$(DEMO)/classifier --output_dir=$(DEMO)/served
	@echo "Done, on synthetic images. Open $(DEMO)/report/report.html; the rest is in $(DEMO)/."

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -q -n 2 --dist=loadfile

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks.training
	$(BIN)/python -m benchmarks.inference --dataset=$(DATASET)
	$(BIN)/python -m benchmarks.attacks --dataset=$(DATASET)
	$(BIN)/python -m benchmarks.interfaces
	$(BIN)/python -m benchmarks.scale

docs: $(VENV)/installed-test
	$(BIN)/python -c 'from tfadv.cli.help import markdown; print(markdown(), end="")' > docs/flags.md
