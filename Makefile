# Each target sets up its own environment, with nothing but Python 3.11 or newer.
#   make test ARGS="-k stream"                  arguments for pytest
#   make demo ARGS=path/to/code                 another folder to review
#   make test PYTHON=python3.13 VENV=.venv-313  another Python, in a folder of its own

PYTHON ?= python3
ARGS ?=

# The folder of one set of extras, unless VENV names one for all of them.
venv = $(or $(VENV),.venv-$(1))

.PHONY: demo test check simulate bench

demo: $(call venv,demo)/.installed-demo
	$(<D)/bin/python -c 'import json, sys; print(json.dumps({"path": sys.argv[1]}))' $(or $(ARGS),actorgraph) \
		| $(<D)/bin/actorgraph run examples/code_review.py:app --input -

test: $(call venv,test)/.installed-test
	$(<D)/bin/python -m pytest $(ARGS)

check: $(call venv,check)/.installed-check
	$(<D)/bin/ruff check
	$(<D)/bin/ruff format --check
	$(<D)/bin/mypy
	$(<D)/bin/lint-imports

simulate: $(call venv,test)/.installed-test
	SIMULATION_SEEDS=20000 $(<D)/bin/python -m pytest tests/simulation $(ARGS)

bench: $(call venv,bench)/.installed-bench
	$(<D)/bin/python -m benchmarks $(ARGS)

# A stamp's last word names the extra that it stands for. The demo needs none.
STAMPS = $(foreach name,demo test check bench,$(call venv,$(name))/.installed-$(name))
extra = $(filter-out [demo],[$(patsubst .installed-%,%,$(@F))])

$(STAMPS): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Python 3.11 or newer is needed. Name one with PYTHON=.")'
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable '.$(extra)'
	touch $@
