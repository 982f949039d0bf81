PYTHON ?= python3
VENV := $(CURDIR)/.venv
export PATH := $(VENV)/bin:$(PATH)
# The tests start thousands of interpreters.
unexport PYTHONDONTWRITEBYTECODE
CONDA_ENV := .venv/bootstrap/bin/python tools/conda_env.py
PIP_INSTALL := -m pip install -q --root-user-action=ignore

.PHONY: demo test test-system test-more lint bench clean

demo: .venv/.ready
	python examples/demo.py

# What works without TaskVine runs on the Python that the project targets, the rest on TaskVine's.
test: lint .venv/.oldest-ready .venv/.latest-ready
	.venv/latest/bin/pytest -q -n 4 -m "not system and not taskvine"
	pytest -q -n 5 -m "taskvine and not (system or slow)"

# Needs root, and Chromium, b3sum and iproute2 from the system's packages.
test-system: .venv/.ready
	pytest -q -m system

# The slow tests, and on TaskVine's Python those that `test` runs on the targeted one.
test-more: .venv/.ready
	pytest -q -n 5 -m "not system and (slow or not taskvine)"

lint: .venv/.ready
	ruff check .
	ruff format --check .
	mypy
	lint-imports

bench: .venv/.bench-ready
	python -m bench $(SUITES)

clean:
	rm -rf .venv

# The newest Python for which the channel has a supported TaskVine.
.venv/.conda-ready: tools/conda_env.py
	$(PYTHON) -m venv .venv/bootstrap
	.venv/bootstrap/bin/pip install -q py-rattler
	$(CONDA_ENV) .venv "python >=3.11,<3.16" pip "ndcctools >=7.16.4,<7.18" nginx wrk xxhash
	touch $@

.venv/.ready: .venv/.conda-ready pyproject.toml
	.venv/bin/python $(PIP_INSTALL) -e ".[test]"
	touch $@

.venv/.bench-ready: .venv/.ready
	.venv/bin/python $(PIP_INSTALL) -e ".[test,bench]"
	touch $@

# The oldest supported TaskVine, for the smoke test.
.venv/.oldest-ready: .venv/.conda-ready pyproject.toml
	$(CONDA_ENV) .venv/oldest "python 3.11.*" pip "ndcctools ==7.10.0"
	.venv/oldest/bin/python $(PIP_INSTALL) -e .
	touch $@

# The Python that the project targets, for all that works without TaskVine.
.venv/.latest-ready: .venv/.conda-ready pyproject.toml .python-version
	$(CONDA_ENV) .venv/latest "python $(file < .python-version).*" pip
	.venv/latest/bin/python $(PIP_INSTALL) -e ".[test]"
	touch $@
