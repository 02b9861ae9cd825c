PYTHON ?= python3
BIN := .venv/bin
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: demo check test bench lint format browser

demo: .venv/installed
	$(BIN)/interlock demo

test: .venv/installed-dev browser
	$(BIN)/pytest --numprocesses 4 --dist worksteal $(ARGS)

# For contributors: the linters, and the tests that need no server, browser or second process.
QUICK_TESTS := tests/contracts/cel/test_expressions.py tests/contracts/test_documents.py tests/contracts/test_step_ref.py \
  tests/journal/run tests/services/check/test_corpus.py tests/services/commit tests/services/plan/test_control.py \
  tests/services/plan/test_decide.py tests/golden/test_golden.py
check: lint
	$(BIN)/pytest --quiet --numprocesses 2 $(QUICK_TESTS)

bench: .venv/installed .bench/installed
	PATH="$$PATH:$(CURDIR)/.bench/servers/bin:$(CURDIR)/.bench/bin:$(CURDIR)/.tools" \
	  $(BIN)/python -m ops.bench.speed --peers-python .bench/peers/bin/python $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# The console's tests drive a real browser. Where this cannot install one, they fail and say so.
browser:
	@if [ -z "$$INTERLOCK_CHROMIUM$$(command -v chromium || command -v chromium-browser || command -v google-chrome)" ] \
	  && command -v apt-get >/dev/null; then \
	  sudo=$$([ "$$(id -u)" = 0 ] || echo "sudo -n"); \
	  $$sudo apt-get update -qq && $$sudo env DEBIAN_FRONTEND=noninteractive \
	    apt-get install -qq --no-install-recommends chromium fonts-dejavu-core >/dev/null || true; \
	fi

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "Interlock needs Python 3.11 to 3.14: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

# The tests import a small part of these packages, and compiling all of them would take longer than installing them.
.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]' --no-compile
	@touch .venv/installed $@

# The peers stay out of .venv. Their servers come from conda-forge and npm, unless they are on PATH.
# Restate's install script reports each install, so it is not run.
.bench/installed: ops/bench/speed/peers.txt
	$(PYTHON) -m venv .bench/peers
	.bench/peers/bin/pip install --quiet --disable-pip-version-check --requirement $<
	@(command -v temporal && command -v initdb) >/dev/null || [ -d .bench/servers ] \
	  || micromamba create --quiet --yes --prefix $(CURDIR)/.bench/servers --channel conda-forge postgresql temporalio-cli \
	  || { echo "Install micromamba, or put temporal and PostgreSQL's programs on PATH."; exit 1; }
	@command -v restate-server >/dev/null \
	  || { npm install --prefix .bench/restate --ignore-scripts --no-audit --no-fund --silent @restatedev/restate-server@1.8.1 \
	  && ln -sfn $(CURDIR)/.bench/restate/node_modules/@restatedev/restate-server-*/bin .bench/bin; }
	@command -v nats-server >/dev/null || bash ops/fetch-debian.sh .tools nats-server
	@touch $@
