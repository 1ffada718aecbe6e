PYTHON ?= python3
NAME ?= retrain
BIN := .venv/bin
INSTALLED := .venv/.installed
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: install install-browser install-docs install-benchmark run test test-devices test-cluster test-services test-browser test-package lint lint-frontend frontend docs benchmark

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,hf]'
	touch $@

run: $(INSTALLED)
	$(BIN)/python -m lit_attrib.run +experiment=lds_mnist $(ARGS)

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

# The pretend device cannot be taken out of a process again.
test-devices: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 8 tests/devices $(ARGS)

# Ray looks up outside addresses by itself, so these run in a network namespace that has only loopback.
test-cluster: $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[ray,slurm]'
	unshare --map-root-user --net $(BIN)/python -m pytest tests/cluster $(ARGS)

# The real clients of Weights & Biases, MLflow and S3. With only loopback, none of them can call home.
test-services: $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[mlflow,wandb]' 'moto[server]' s3fs
	unshare --map-root-user --net $(BIN)/python -m pytest tests/services $(ARGS)

# Playwright drives the system's Chromium, and downloads no browser of its own.
install-browser: $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt playwright
	command -v chromium || command -v chromium-browser || \
		{ $(SUDO) apt-get update -qq && $(SUDO) apt-get install -qq --yes --no-install-recommends chromium; }

test-browser: install-browser
	$(BIN)/python -m pytest tests/browser $(ARGS)

test-package: $(INSTALLED)
	$(BIN)/python -m pytest tests/package $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Only those who change the front end need Node, because its bundle is committed.
frontend/node_modules: frontend/package-lock.json
	cd frontend && npm ci --ignore-scripts
	touch $@

frontend: frontend/node_modules
	cd frontend && npm run --silent format && npm run --silent build

lint-frontend: frontend/node_modules
	cd frontend && npm run --silent lint

install-docs: $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt mkdocs-material mkdocstrings-python

examples/tutorial.ipynb: docs/tutorial.md | $(INSTALLED)
	$(BIN)/python docs/notebook.py

# The site opens at site/index.html. With ruff on the path, long signatures get a line for each argument.
docs: install-docs examples/tutorial.ipynb
	PATH="$(CURDIR)/$(BIN):$$PATH" NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

# The peers' own requirements would replace the pinned torch.
install-benchmark: $(INSTALLED)
	$(BIN)/pip install --quiet --no-deps dattri==0.3.0 cleanlab==2.9.0 kronfluence==1.0.1
	$(BIN)/pip install --quiet --constraint constraints.txt accelerate einconv einops opt_einsum peft pydantic rank_bm25 termcolor tqdm

# A machine with a GPU often reaches no package index, and has the packages already.
benchmark:
	PIP_RETRIES=1 $(MAKE) install-benchmark || echo "Nothing could be installed. Using the packages of $(BIN)/python."
	PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" $(BIN)/python benchmarks/$(NAME).py $(ARGS)
