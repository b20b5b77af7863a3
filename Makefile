VENV ?= .venv
PYTHON ?= python3
BIN := $(VENV)/bin
PYTHON_VERSION := $(shell cat .python-version)
LOCAL_UV := .uv/bin/uv
UV := $(if $(shell command -v uv),uv,$(LOCAL_UV))

.PHONY: demo test lint install pins schema benchmark revisions checks

demo: install
	$(BIN)/parafovea run config/config.yaml

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

checks: install
	$(BIN)/python checks/architectures.py
	$(BIN)/python checks/models.py
	$(BIN)/python checks/kills.py
	PATH="$(abspath $(BIN)):$$PATH" checks/slurm.sh
	checks/installs.sh

revisions: install
	PYTHONPATH=benchmarks:tests $(BIN)/python tests/integration/test_revisions.py

schema: install
	$(BIN)/python workflow/scripts/write_schema.py

benchmark: install
	$(BIN)/python benchmarks/run.py

# Existing pins are kept where pyproject.toml allows. UV_FLAGS=--upgrade selects the newest releases.
pins: | $(filter $(LOCAL_UV),$(UV))
	$(UV) pip compile --quiet $(UV_FLAGS) pyproject.toml --all-extras --no-annotate \
		--python-version $(PYTHON_VERSION) --python-platform x86_64-manylinux_2_28 \
		--custom-compile-command "make pins" --output-file constraints.txt
	$(UV) run --quiet --no-project --isolated --with packaging --with pyyaml \
		workflow/scripts/write_environments.py

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/python$(PYTHON_VERSION) $(filter $(LOCAL_UV),$(UV))
	$(UV) pip install --python $(BIN)/python --compile-bytecode --constraints constraints.txt \
		--editable ".[dev,slurm]"
	touch $@

# --seed adds pip, with which users install their plug-ins' libraries.
$(BIN)/python$(PYTHON_VERSION): | $(filter $(LOCAL_UV),$(UV))
	$(UV) venv --seed --python $(PYTHON_VERSION) $(VENV)

# Inside the checkout, pyenv's python3 obeys .python-version, and fails if that version is absent.
$(LOCAL_UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet uv
