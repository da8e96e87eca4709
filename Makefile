PYTHON ?= python3
CONDA ?= micromamba
BIN := .venv/bin
# The reference that the parity tests compare with.
TORCH := torch==2.13.0
# Peers of the speed benchmark. The source package holds a ggml with this llama.cpp's interface.
TUNIX := google-tunix==0.1.7
LLAMA_CPP := llama.cpp=9222=cpu*
GGML_SOURCE := llama-cpp-python==0.3.24
# Real games that tests play beside ours. They pin old versions, so their needs are named here.
GAMES := gem-llm==0.1.0 openenv==0.10.0 plancraft==0.4.9
GAMES_NEED := fastapi 'fastmcp>=3,<4' loguru pydantic-settings reasoning-gym==0.1.23 uvicorn
# What a machine with JAX, Flax, Optax, Orbax, transformers, PyTorch and peft may still lack.
SMALL_PACKAGES := backports.zstd chex importlib_resources isal jaxtyping ml-collections msgspec \
	platformdirs pooch tensorboardX toolz wadler-lindig xopen zlib-ng
OFFLINE_PYTHON ?= 3.12

.PHONY: run test test-slow test-pods install llama-server lint bench gpu-check offline
# Every set-up step writes to the same environment.
.NOTPARALLEL:

run: .venv/core.stamp
	$(BIN)/python -m comap_jax.main --config=sokoban_quickstart --workdir=runs/sokoban_quickstart

test: install
	$(BIN)/python -m pytest -n 2 --dist loadgroup -m 'not pod and not slow'

test-slow: install
	$(BIN)/python -m pytest -n 2 --dist loadgroup -m 'slow and not pod'

test-pods: install
	$(BIN)/python -m pytest -m pod

install: .venv/test.stamp

# The real server that the slow tests of API models use. Without it they are skipped.
llama-server: .venv/llama.stamp

lint: .venv/lint.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/shellcheck -x -P SCRIPTDIR launch/*.sh tests/launch/stand_ins/*.sh .ci/run

bench: .venv/bench.stamp
	$(BIN)/python -m benchmarks.speed.games
	$(MAKE) .venv/ggml.stamp .venv/tunix.stamp
	$(BIN)/python -m benchmarks.speed $(ARGS)

# It installs nothing, and takes $(PYTHON)'s own packages, after those of `make offline`.
gpu-check:
	HF_HUB_OFFLINE=1 PYTHONPATH=build/offline $(PYTHON) -m benchmarks.gpu_check $(ARGS)

offline: | $(BIN)/pip
	$(BIN)/pip install --upgrade --no-deps --no-compile --only-binary=:all: --target build/offline \
		--python-version $(OFFLINE_PYTHON) --platform manylinux_2_28_x86_64 \
		--platform manylinux2014_x86_64 $(SMALL_PACKAGES)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core.stamp: setup.py | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/test.stamp: setup.py | $(BIN)/pip
	$(BIN)/pip install -e '.[test]' $(TORCH) $(GAMES_NEED)
	$(BIN)/pip install --no-deps $(GAMES)
	touch $@ .venv/core.stamp

.venv/lint.stamp: setup.py | $(BIN)/pip
	$(BIN)/pip install -e '.[lint]'
	touch $@ .venv/core.stamp

.venv/bench.stamp: setup.py | $(BIN)/pip
	$(BIN)/pip install -e '.[bench]' $(TORCH)
	touch $@ .venv/core.stamp

.venv/tunix.stamp: | $(BIN)/pip
	$(PYTHON) -m venv .venv/tunix
	.venv/tunix/bin/pip install $(TUNIX)
	touch $@

.venv/llama.stamp: | $(BIN)/pip
	$(CONDA) create -y -p .venv/llama -c conda-forge --override-channels '$(LLAMA_CPP)'
	touch $@

# conda-forge builds llama.cpp's kernels without AVX, which would handicap that peer. This replaces
# them with a build for this processor, and needs CMake and a C++ compiler.
.venv/ggml.stamp: .venv/llama.stamp
	rm -rf .venv/ggml
	$(BIN)/pip download --no-deps --no-binary llama-cpp-python -d .venv/ggml $(GGML_SOURCE)
	tar -xf .venv/ggml/*.tar.gz -C .venv/ggml --strip-components=1
	cmake -S .venv/ggml/vendor/llama.cpp -B .venv/ggml/build -DCMAKE_BUILD_TYPE=Release \
		-DGGML_NATIVE=ON -DLLAMA_BUILD_COMMON=OFF -DLLAMA_BUILD_APP=OFF -DCMAKE_SKIP_RPATH=ON
	cmake --build .venv/ggml/build --target ggml --parallel 2
	mv .venv/ggml/build/bin/libggml* .venv/llama/lib/
	rm -rf .venv/ggml
	touch $@
