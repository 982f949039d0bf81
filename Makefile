PYTHON ?= python3
VENV := $(CURDIR)/.venv
export PATH := $(VENV)/bin:$(PATH)

.PHONY: demo test test-system lint bench clean

demo: .venv/.ready
	python examples/demo.py

test: lint .venv/.oldest-ready
	pytest -q -n 4 -m "not system"

# Needs root, and Chromium, b3sum and iproute2 from the system's packages.
test-system: .venv/.ready
	pytest -q -m system

lint: .venv/.ready
	ruff check .
	ruff format --check .
	mypy
	lint-imports

bench: .venv/.bench-ready
	python -m bench $(SUITES)

clean:
	rm -rf .venv

.venv/.conda-ready: tools/conda_env.py
	$(PYTHON) -m venv .venv/bootstrap
	.venv/bootstrap/bin/pip install -q py-rattler
	.venv/bootstrap/bin/python tools/conda_env.py .venv \
		"python 3.11.*" pip "ndcctools ==7.16.4" nginx wrk xxhash
	touch $@

.venv/.ready: .venv/.conda-ready pyproject.toml
	.venv/bin/python -m pip install -q --root-user-action=ignore -e ".[test]"
	touch $@

.venv/.bench-ready: .venv/.ready
	.venv/bin/python -m pip install -q --root-user-action=ignore -e ".[test,bench]"
	touch $@

# The oldest supported TaskVine, for the smoke test.
.venv/.oldest-ready: .venv/.conda-ready
	.venv/bootstrap/bin/python tools/conda_env.py .venv/oldest "python 3.11.*" "ndcctools ==7.10.0"
	touch $@
