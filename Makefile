# Each target first sets up .venv, so Python 3.11 or later and make are all that is needed.
PYTHON ?= python3
BIN := .venv/bin
PACKAGES := tkc dialects passes backends
SOURCES := $(sort $(shell find $(PACKAGES) -type f -not -path '*/__pycache__/*'))
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check
# An editable install has no bytecode. Where Python may not write it, each `tkc` would spend seconds compiling.
COMPILE := $(BIN)/python -m compileall -q build

# A strict editable install links each file, which lets pyright resolve `tkc.passes`. So the stamp is named
# after the list of files, and adding or removing one installs again.
INSTALLED := .venv/installed-$(firstword $(shell echo $(SOURCES) | cksum))

.PHONY: demo test lint generated release-check clean

demo: $(INSTALLED)
	$(BIN)/tkc run examples/swiglu.tk

# The workers fill the cores, so threads within BLAS would only contend.
test: $(INSTALLED)
	OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal -rfEs -m 'not slow' $(PYTEST_ARGS)

lint: $(INSTALLED) .venv/linters
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd .venv && bin/lint-imports --no-cache ../pyproject.toml  # not here, where `tkc/` lacks three layers
	$(BIN)/pyright --pythonpath $(BIN)/python $(PACKAGES)

generated: $(INSTALLED)
	$(BIN)/python tests/test_generated.py
	$(BIN)/python tests/test_reference.py
	PYTHONPATH=tests $(BIN)/python tests/test_docs.py

# Slow, and it downloads. Each test's docstring says what it takes from the environment.
release-check: $(INSTALLED)
	$(BIN)/pytest -s -rs tests/release

clean:
	rm -rf .venv build *.egg-info

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("tkc needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml | $(BIN)/pip
	rm -f .venv/installed-*
	$(INSTALL) --config-settings editable_mode=strict --editable '.[test]'
	$(COMPILE)
	touch $@

.venv/linters: pyproject.toml | $(INSTALLED)
	$(INSTALL) --config-settings editable_mode=strict --editable '.[lint]'
	$(COMPILE)
	touch $@
