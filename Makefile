PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
KERNELS := $(shell grep -rl --include='*.py' '^import cython' bagging_cli)
SOURCES := pyproject.toml setup.py $(KERNELS) $(shell find bagging_cli -name '*.pxd')
NODE_PACKAGES := tests/engines/node_modules/.package-lock.json

.PHONY: demo install test lint asan bench accuracy automl bench-export reference dist clean

demo: install
	@mkdir -p build/demo
	$(BIN)/bagging train sample_data/penguins.csv -t species -o build/demo/penguins.joblib
	$(BIN)/bagging predict sample_data/penguins_new.csv -m build/demo/penguins.joblib --proba
	$(BIN)/bagging evaluate sample_data/penguins.csv -t species

install: $(VENV)/installed

test: $(VENV)/extras $(VENV)/group-dev $(NODE_PACKAGES)
	$(BIN)/python -m pytest -n auto --dist worksteal

lint: $(VENV)/extras $(VENV)/group-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The kernels are built again under build/asan, with AddressSanitizer. The last -O flag applies, and
# setup.py adds its own after CFLAGS, so a shell appends these flags.
ASAN_DIRECTORY := $(abspath build/asan)
ASAN_COMPILER := sh -c 'exec $(CC) \"\$$@\" -fsanitize=address -Og -g1 -w' $(CC)
ASAN_LIBRARIES = $(foreach name,libasan.so libstdc++.so.6,$(shell $(CC) -print-file-name=$(name)))
ASAN_PYTHON = LD_PRELOAD="$(ASAN_LIBRARIES)" PYTHONPATH=$(ASAN_DIRECTORY)/lib \
  ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0:log_path=$(ASAN_DIRECTORY)/report \
  PYTHONMALLOC=malloc ARROW_DEFAULT_MEMORY_POOL=system $(BIN)/python -P
ASAN_TESTS ?= tests/test_fuzz.py tests/io/test_csv_tokenizer.py tests/io/test_csv_writer.py \
  tests/learners/test_tree.py tests/learners/test_tree_params.py tests/learners/test_net.py \
  tests/learners/test_tree_kernels.py tests/learners/test_boost.py tests/dataset/test_column_blocks.py \
  tests/ensemble/test_explain.py tests/ensemble/test_voting.py tests/statistics/test_aggregates.py

asan: $(VENV)/extras $(VENV)/group-dev
	CC="$(ASAN_COMPILER)" $(BIN)/python setup.py --quiet build \
	  --build-base $(ASAN_DIRECTORY) --build-lib $(ASAN_DIRECTORY)/lib
	rm -f $(ASAN_DIRECTORY)/report.*
	! $(ASAN_PYTHON) tests/overflow.py
	grep --quiet heap-buffer-overflow $(ASAN_DIRECTORY)/report.* && rm $(ASAN_DIRECTORY)/report.*
	$(ASAN_PYTHON) -m pytest -q -n auto --dist worksteal $(ASAN_TESTS) || \
	  { cat $(ASAN_DIRECTORY)/report.*; exit 1; }

# The peers run in their own environment, on the latest Python for which all of them have wheels.
PEER_PYTHON ?= python3.13
export PEER_VENV ?= build/peers
export AUTOML_VENV ?= build/automl

bench: $(VENV)/extras $(VENV)/group-bench $(PEER_VENV)/group-peers
	$(BIN)/python benchmarks/speed.py $(ONLY)

accuracy: install $(VENV)/group-bench $(PEER_VENV)/group-peers
	$(BIN)/python benchmarks/accuracy.py $(if $(DATA),--data $(DATA)) $(ONLY)

automl: install $(VENV)/group-bench $(AUTOML_VENV)/group-automl
	$(BIN)/python benchmarks/accuracy.py --data $(DATA) automl

bench-export: $(VENV)/extras $(VENV)/group-dev $(NODE_PACKAGES)
	$(BIN)/python benchmarks/exports.py $(DATA) $(ONLY)

# ONNX Runtime, which runs exported models in the tests.
$(NODE_PACKAGES): tests/engines/package-lock.json
	cd tests/engines && npm ci --no-audit --no-fund --loglevel=error

# The main environment's pip does the install, since an older pip has no --group.
$(PEER_VENV)/group-peers $(AUTOML_VENV)/group-automl: pyproject.toml | $(VENV)/created
	@$(PEER_PYTHON) -c '' || \
	  { echo "Error: cannot run $(PEER_PYTHON) for the peers. Name an interpreter with PEER_PYTHON=." >&2; exit 1; }
	$(PEER_PYTHON) -m venv --without-pip $(@D)
	$(BIN)/python -m pip --python $(@D)/bin/python install --quiet --group $(@F:group-%=%)
	@touch $@

reference: install
	$(BIN)/python tests/reference.py > docs/reference.md
	$(BIN)/python tests/api_reference.py > docs/api.md

# The wheel is built from the sdist, and then tagged for the oldest glibc that it can run on.
dist: $(VENV)/group-dist
	rm -rf dist build/dist
	$(BIN)/python -m build --outdir build/dist
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --wheel-dir dist build/dist/*.whl
	cp build/dist/*.tar.gz dist

clean:
	rm -rf $(VENV) build dist *.egg-info tests/engines/node_modules
	find bagging_cli -name '*.so' -delete

$(VENV)/created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15))' || \
	  { echo "Error: bagging needs Python 3.15 or later. Name one with PYTHON=." >&2; exit 1; }
	@command -v $(firstword $(CC)) >/dev/null || \
	  { echo "Error: bagging needs a C compiler, and $(CC) was not found. Install gcc or clang." >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/installed: $(VENV)/created $(SOURCES)
	$(PIP) --editable .
	@touch $@

$(VENV)/extras: $(VENV)/created $(SOURCES)
	$(PIP) --editable '.[dask,onnx,report]'
	@touch $@ $(VENV)/installed

$(VENV)/group-%: $(VENV)/created pyproject.toml
	$(PIP) --group $*
	@touch $@
