# Every target sets up its own environment. All that it needs is Python 3.11 to 3.13.
PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null \
	&& { echo $$p; break; }; done)
# codec=turbo is left out where a C compiler or libjpeg-turbo's headers are missing.
TURBO := plugins/tfrecipes-turbo
TURBO_CHECK := $(CC) -fsyntax-only $(TURBO)/kernel/transcode.c 2>/dev/null
NO_TURBO := $(shell $(TURBO_CHECK) || echo $(TURBO))
PLUGINS := $(filter-out $(NO_TURBO),$(wildcard plugins/tfrecipes-*))
PACKAGES := $(filter-out %.egg-info,$(wildcard plugins/*/tfrecipes_*))
PINS := tests/release/constraints.txt
EDITABLE := -c $(PINS) -e '.[dev]' $(foreach plugin,$(PLUGINS),-e '$(plugin)[test]')
DEV := .venv-dev/bin

# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-torch lint benchmark reference settings can-build-turbo

demo: .venv/ready
	.venv/bin/tfrecipes +recipe=imagenet_resize codec=opencv

test: lint
	$(if $(NO_TURBO),@echo "codec=turbo is skipped. It needs: apt-get install gcc libjpeg-dev")
	$(DEV)/pytest -q -n auto --maxprocesses 4 --dist loadfile

# PyTorch is too large for `make test`. TORCH='torch --index-url URL' chooses another build.
TORCH ?= torch==2.13.0
TORCH_TESTS := -e '.[s3]' pytest 'moto[server]'
test-torch: .venv-torch/ready
	.venv-torch/bin/pytest -q tests/loading/test_torch.py

lint: .venv-dev/ready
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy tfrecipes benchmarks $(PACKAGES)
	PYTHONPATH=$(TURBO) $(DEV)/lint-imports

can-build-turbo:
	@$(TURBO_CHECK)

# make benchmark PHOTOS=folder
benchmark: .venv-dev/ready
	$(DEV)/python -m benchmarks.run "$(PHOTOS)"

# Rewrites the generated pages of docs/reference from the code.
settings: reference
reference: .venv-dev/ready
	TFRECIPES_PLUGINS= $(DEV)/python -m tfrecipes.cli.reference docs/reference

.venv-torch/ready: pyproject.toml
	$(or $(PYTHON),$(error Python 3.11 to 3.13 is needed)) -m venv .venv-torch
	.venv-torch/bin/pip install -q uv $(TORCH)
	.venv-torch/bin/uv pip install -q --python .venv-torch/bin/python $(TORCH_TESTS) \
		|| .venv-torch/bin/pip install -q $(TORCH_TESTS)
	touch $@

.venv/ready: pyproject.toml
	$(or $(PYTHON),$(error Python 3.11 to 3.13 is needed)) -m venv .venv
	.venv/bin/pip install -q -e .
	touch $@

# uv is several times faster than pip, but does not read pip's settings, such as a mirror.
.venv-dev/ready: pyproject.toml $(PINS) $(PLUGINS:=/pyproject.toml) $(wildcard $(TURBO)/kernel/*)
	$(or $(PYTHON),$(error Python 3.11 to 3.13 is needed)) -m venv .venv-dev
	$(DEV)/pip install -q uv
	$(DEV)/uv pip install -q --compile-bytecode --python $(DEV)/python $(EDITABLE) \
		--reinstall-package tfrecipes-turbo \
		|| $(DEV)/pip install -q $(EDITABLE)
	touch $@
