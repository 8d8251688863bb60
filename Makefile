# Each target sets up its own environment, with nothing but Python 3.11 or newer.
#   make test ARGS="-k stream"                  arguments for pytest
#   make demo ARGS=actorgraph                   another folder to review
#   make test PYTHON=python3.13 VENV=.venv-313  another Python, in a folder of its own

PYTHON ?= python3
ARGS ?=
# Exact versions to install beside the project.
PINS ?=
# Each file that the demo reviews prints four changes, so by default it takes a small folder.
DEMO_FOLDER = actorgraph/_plan

# The folder of one set of extras, unless VENV names one for all of them.
venv = $(or $(VENV),.venv-$(1))

.PHONY: demo test test-core test-lowest check simulate bench bench-isolation

demo: $(call venv,demo)/.installed-demo
	$(<D)/bin/python -c 'import json, sys; print(json.dumps({"path": sys.argv[1]}))' $(or $(ARGS),$(DEMO_FOLDER)) \
		| $(<D)/bin/actorgraph run examples/code_review.py:app --input -

test: $(call venv,test)/.installed-test
	$(<D)/bin/python -m pytest $(ARGS)

# The tests of the runtime itself, with none of the optional packages installed.
test-core: $(call venv,test-core)/.installed-test-core
	$(<D)/bin/python -m pytest tests/actors tests/core tests/host tests/plan tests/simulation tests/testing $(ARGS)

# The core dependencies at their lower bounds. pydantic and the model SDKs need a newer typing-extensions than
# actorgraph does, so that one bound is tested without them.
test-lowest:
	pins=$$($(PYTHON) .ci/lowest.py) && $(MAKE) test-core VENV=.venv-lowest-core PINS="$$pins"
	pins=$$($(PYTHON) .ci/lowest.py typing-extensions) && $(MAKE) test VENV=.venv-lowest PINS="$$pins"

check: $(call venv,check)/.installed-check
	$(<D)/bin/ruff check
	$(<D)/bin/ruff format --check
	$(<D)/bin/mypy
	$(<D)/bin/lint-imports

simulate: $(call venv,test)/.installed-test
	SIMULATION_SEEDS=20000 $(<D)/bin/python -m pytest tests/simulation $(ARGS)

bench: $(call venv,bench)/.installed-bench
	$(<D)/bin/python -m benchmarks $(ARGS)

bench-isolation: $(call venv,bench)/.installed-bench
	$(<D)/bin/python -m benchmarks.isolation $(ARGS)

# A stamp's last word names the extra that it stands for. The demo needs none.
STAMPS = $(foreach name,demo test test-core check bench,$(call venv,$(name))/.installed-$(name))
extra = $(filter-out [demo],[$(patsubst .installed-%,%,$(@F))])

$(STAMPS): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Python 3.11 or newer is needed. Name one with PYTHON=.")'
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable '.$(extra)' $(PINS)
	touch $@
