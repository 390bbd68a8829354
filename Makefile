PYTHON ?= python3
BIN := .venv/bin
NESTED := flags nets datasets preprocessing
CORES := -n 2 --dist loadfile
PYTEST := $(BIN)/python -m pytest $(CORES)

.PHONY: demo test test-all test-gpu test-oldest check-tpu lint docs bench bench-quick bench-gpu

demo: .venv/has-demo
	$(BIN)/python examples/digits.py

test: .venv/has-dev
	$(PYTEST) -m "not slow"

test-all: .venv/has-dev
	$(PYTEST)

test-gpu: .venv/has-dev
	SLIMTRAIN_TEST_GPU=1 $(BIN)/python -m pytest -m "not slow" @tests/gpu.txt

# uv compiles no bytecode, so Python must be free to keep its own.
test-oldest: .venv/oldest/ready
	PYTHONDONTWRITEBYTECODE= .venv/oldest/bin/python -m pytest $(CORES) -m "not slow" @tests/oldest.txt

# libtpu asks a cloud's metadata address as it loads, so it gets no network.
check-tpu: .venv/has-dev .venv/tpu/ready
	steps=$$(mktemp -d) && trap 'rm -r "$$steps"' EXIT && \
	TF_CPP_MIN_LOG_LEVEL=3 $(BIN)/python -m tests.acceleration.lowering "$$steps" $(CASES) && \
	unshare -rn .venv/tpu/bin/python tests/acceleration/tpu_compiler.py "$$steps"

# mypy cannot follow package_dir, so it reads a tree of links that is laid out like the wheel.
lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	tree=$$(mktemp -d) && trap 'rm -r "$$tree"' EXIT && mkdir "$$tree/slimtrain" && \
	ln -s "$(CURDIR)"/slimtrain/* $(NESTED:%="$(CURDIR)"/%) "$$tree/slimtrain" && \
	ln -s "$(CURDIR)"/benchmarks "$(CURDIR)"/examples "$$tree" && cd "$$tree" && \
	"$(CURDIR)"/$(BIN)/mypy --config-file "$(CURDIR)"/pyproject.toml \
		--cache-dir "$(CURDIR)"/.mypy_cache -p slimtrain -p benchmarks -p examples

docs: .venv/has-dev
	TF_CPP_MIN_LOG_LEVEL=3 $(BIN)/python -m docs.generate

bench: .venv/has-dev
	$(BIN)/python -m benchmarks.compare $(ARGS)

bench-quick: ARGS = --tables train predict --sizes small --nets mobilenet_v1 resnet_v1_50 \
	--peers keras torch compiled onnx litert --precisions float32
bench-quick: bench

bench-gpu: .venv/has-dev
	$(BIN)/python -m benchmarks.gpu $(ARGS)

.venv/has-%: pyproject.toml setup.py
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

# Each dependency at its lower bound. uv reads neither pip's index nor the system's certificates
# unless it is told to.
.venv/oldest/ready: .venv/has-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	index=$${PIP_INDEX_URL:-$$($(BIN)/python -m pip config get global.index-url 2>/dev/null)}; \
	$(BIN)/uv pip install --quiet --system-certs $${index:+--default-index "$$index"} --python $(@D) \
		--resolution lowest-direct -r pyproject.toml "hypothesis>=6.100" "pytest>=8.2" "pytest-xdist>=3.6"
	touch $@

.venv/tpu/ready: | .venv/has-dev
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet jax==0.10.2 libtpu==0.0.42.1
	touch $@
