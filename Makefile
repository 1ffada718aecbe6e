PYTHON ?= python3
NAME ?= retrain
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install run test lint benchmark

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,hf]'
	touch $@

run: $(INSTALLED)
	$(BIN)/python -m lit_attrib.run +experiment=lds_mnist $(ARGS)

test: $(INSTALLED)
	$(BIN)/python -m pytest $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# dattri's own requirements are not needed for retraining, and would replace the pinned torch.
benchmark: $(INSTALLED)
	$(BIN)/pip install --quiet --no-deps dattri==0.3.0
	$(BIN)/python benchmarks/$(NAME).py $(ARGS)
