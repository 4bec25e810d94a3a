# These need only make and any Python. uv builds .venv from uv.lock, and is fetched into .uv if it is missing.
# It finds or downloads the Python that .python-version names.

PYTHON ?= python3
UV := $(shell uv export --help >/dev/null 2>&1 && echo uv || echo .uv/bin/uv)
FETCHED_UV := $(filter .uv/%,$(UV))

RUN := $(UV) run --frozen
WORKERS ?= auto
PYTEST := pytest --numprocesses $(WORKERS) --maxprocesses 4 --dist loadfile --no-loadscope-reorder
EXPORT := $(UV) export --locked --no-dev --no-emit-project --no-hashes --no-header --no-annotate --quiet

COLAB_PYTHON ?= 3.13
# The oldest that pyproject.toml allows.
FLOOR_PYTHON ?= 3.12
FLOOR_JAX := $(shell sed -n 's/.*"jax>=\([0-9.]*\).*/\1/p' pyproject.toml)

JAX := $(shell sed -n 's/^jax==//p' requirements.txt)
CUDA_COMPILER := .cache/cuda-$(JAX)

.PHONY: uv install demo test test-floor test-colab check-cuda lint requirements

# libtpu isn't in the lock. From /, uv doesn't read the setting that keeps it out.
install: $(FETCHED_UV)
	$(UV) sync --frozen --no-dev --compile-bytecode $(addprefix --extra ,$(EXTRAS))
	$(if $(filter tpu,$(EXTRAS)),$(UV) pip install --directory / --python "$(CURDIR)/.venv" "jax[tpu]==$(JAX)")
	@echo "Installed. To use it in this shell: . .venv/bin/activate"

demo: $(FETCHED_UV)
	$(RUN) --no-dev sumrank demo

test: $(FETCHED_UV)
	$(RUN) $(PYTEST) $(ARGS)

test-floor: $(FETCHED_UV)
	UV_PROJECT_ENVIRONMENT=.cache/floor $(RUN) --python $(FLOOR_PYTHON) --with jax==$(FLOOR_JAX) \
		$(PYTEST) $(or $(ARGS),tests/unit $(addprefix tests/integration/test_,runtime.py programs.py))

# The notebooks install the last commit, as they would on Colab.
test-colab: $(FETCHED_UV)
	$(UV) venv --clear --python $(COLAB_PYTHON) .cache/colab
	$(UV) pip install --quiet --python .cache/colab --requirements tests/colab.txt --overrides tests/colab.txt
	PATH="$(CURDIR)/.cache/colab/bin:$$PATH" pytest tests/integration/test_notebooks.py

check-cuda: $(CUDA_COMPILER)
	$(RUN) python benchmarks/check_cuda.py $(CUDA_COMPILER) $(ARGS)

lint: $(FETCHED_UV)
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) lint-imports
	@$(EXPORT) | diff requirements.txt - || { echo "requirements.txt is not the lock's export: make requirements"; exit 1; }

requirements: $(FETCHED_UV)
	$(EXPORT) --output-file requirements.txt >/dev/null

# Outside .venv, where JAX would find the plugin and look for a GPU.
$(CUDA_COMPILER): | $(FETCHED_UV)
	$(RUN) --no-dev true
	$(UV) pip install --quiet --no-deps --target $@.part jax-cuda12-pjrt==$(JAX) nvidia-cuda-nvcc-cu12
	mv $@.part $@

uv: $(FETCHED_UV)

# From /, where .python-version can't send pyenv to a Python that it lacks. Some Pythons have venv but no pip.
.uv/bin/uv:
	@cd / && $(PYTHON) -m pip install --quiet --target "$(CURDIR)/.uv" uv || \
		{ $(PYTHON) -m venv "$(CURDIR)/.uv" && "$(CURDIR)/.uv/bin/pip" install --quiet uv; }
