# Each target does its own set-up. They need Python 3.11 or newer, and a C compiler.

PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
BUILD_INPUTS := pyproject.toml setup.py $(wildcard native/*/*.[ch] native/*/build.py)
C_FILES = $(wildcard native/*/*.[ch] native/*/tests/*.[ch] tests/*/*.c)
PEERS := pygit2==1.21.0 doltlite==0.51.3 loro==1.19.0 hashrope==0.3.4 matplotlib

.PHONY: demo quick test lint lint-console sanitize reference bench clean

demo: .venv/with-package
	$(BIN)/hropedb demo

test: .venv/with-tools
	$(BIN)/pytest --numprocesses auto --dist worksteal $(ARGS)

# For daily work: it leaves out the tests that are marked slow.
quick: .venv/with-tools
	$(BIN)/pytest --numprocesses auto --dist worksteal -m 'not slow' $(ARGS)

lint: .venv/with-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	for cc in gcc clang; do \
	    $$cc -std=c11 -Wall -Wextra -Werror -fsyntax-only $(filter-out %/selftest.c,$(wildcard native/*/*.c)) || exit; \
	done

# Needs npm, which installs Biome.
lint-console:
	.ci/typescript >/dev/null
	.cache/typescript/node_modules/.bin/biome ci

# Needs clang, with its sanitizers and libFuzzer.
sanitize:
	for part in native/*/; do $(MAKE) -C $$part sanitize || exit; done

# Writes docs/reference/api from the docstrings.
reference: .venv/with-tools
	$(BIN)/python docs/reference/api/generate.py

bench: .venv/with-tools .cache/peers/installed .cache/contextpilot/installed
	PYTHONPATH=.cache/peers $(BIN)/python -m bench $(ONLY)

clean:
	rm -rf .venv .cache build hropedb.egg-info hropedb/*/_native*.so

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-package: $(BUILD_INPUTS) | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/with-tools: $(BUILD_INPUTS) | $(BIN)/python
	$(PIP) --editable '.[dev]'
	touch $@ .venv/with-package

.cache/peers/installed: | $(BIN)/python
	$(PIP) --upgrade --target .cache/peers $(PEERS)
	touch $@

.cache/contextpilot/installed:
	$(PYTHON) -m venv .cache/contextpilot
	.cache/contextpilot/bin/pip install --quiet contextpilot==0.5.0
	touch $@

include tests/engines/vllm.mk
