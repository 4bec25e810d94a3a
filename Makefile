# These need only Python and make. uv builds .venv from uv.lock, with Python 3.12, and is fetched into .uv if missing.

PYTHON ?= python3
UV := $(shell uv export --help >/dev/null 2>&1 && echo uv || echo .uv/bin/uv)
FETCHED_UV := $(filter .uv/%,$(UV))

RUN := $(UV) run --frozen
RUN_WITH_EXTRAS := $(RUN) --extra jetstream --extra pyserini
EXPORT := $(UV) export --locked --no-dev --no-emit-project --no-hashes --no-header --no-annotate --quiet

.PHONY: demo test lint requirements

demo: $(FETCHED_UV)
	$(RUN) --no-dev sumrank demo

test: $(FETCHED_UV)
	$(RUN_WITH_EXTRAS) pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: $(FETCHED_UV)
	$(RUN_WITH_EXTRAS) ruff check
	$(RUN_WITH_EXTRAS) ruff format --check
	$(RUN_WITH_EXTRAS) mypy
	$(RUN_WITH_EXTRAS) lint-imports
	@$(EXPORT) | diff requirements.txt - || { echo "requirements.txt is not the lock's export: make requirements"; exit 1; }

requirements: $(FETCHED_UV)
	$(EXPORT) --output-file requirements.txt >/dev/null

# From /, where .python-version can't send pyenv to a Python that it lacks. Some Pythons have venv but no pip.
.uv/bin/uv:
	@cd / && $(PYTHON) -m pip install --quiet --target "$(CURDIR)/.uv" uv || \
		{ $(PYTHON) -m venv "$(CURDIR)/.uv" && "$(CURDIR)/.uv/bin/pip" install --quiet uv; }
