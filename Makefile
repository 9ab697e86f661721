# `make demo` and `make test` work on a bare machine: each installs what it needs first.
PYTHON ?= python3
JOBS ?= $(shell nproc)
VENV := .venv
BIN := $(VENV)/bin
LIBRARIES := build/libraries
PYTEST := $(BIN)/python -m pytest -q -n $(JOBS)
CPP_FILES = $(shell find src include runner examples/cpp tests/cpp tests/fuzz tools -name '*.cpp' -o -name '*.h')

.PHONY: demo test test-all test-neon test-libraries test-install dist bench bench-avx2 build libraries lint format docs clean
.PHONY: sanitize sanitize-address sanitize-thread build-address build-thread fuzz

demo: build
	$(BIN)/python -m rushlight.cli demo

test: lint libraries
	$(BIN)/python tools/tidy.py --changed
	build/rushlight_tests --gtest_brief=1
	$(PYTEST) -m 'not slow'

test-all: lint libraries $(VENV)/browser.stamp
	$(BIN)/python tools/tidy.py
	build/rushlight_tests --gtest_brief=1
	$(PYTEST) --all-targets -m ''

# Builds for aarch64, optimising only the kernels, and runs the C++ tests under emulation.
test-neon: $(VENV)/build.stamp
	tools/install_packages.sh requirements/neon.apt
	$(BIN)/cmake -G Ninja -B build/neon -DRUSHLIGHT_TESTS=ON -DCMAKE_BUILD_TYPE=None \
	    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
	    -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_MAKE_PROGRAM=$(abspath $(BIN)/ninja)
	$(BIN)/cmake --build build/neon -j $(JOBS) --target rushlight_tests
	qemu-aarch64 build/neon/rushlight_tests --gtest_brief=1

# Arguments for pytest go in TESTS, as in `make sanitize-address TESTS=tests/graph`.
sanitize: sanitize-address sanitize-thread

sanitize-address sanitize-thread: sanitize-%: build-% $(VENV)/checks.stamp
	$(BIN)/python tools/sanitize.py $* -n $(JOBS) $(TESTS)

build-address build-thread: build-%: $(VENV)/build.stamp
	tools/install_packages.sh requirements/sanitize.apt
	$(BIN)/cmake -G Ninja -B build/$* -DRUSHLIGHT_SANITIZE=$* -DCMAKE_BUILD_TYPE=None \
	    -DCMAKE_CXX_COMPILER=clang++-14 -DRUSHLIGHT_PYTHON=ON -DRUSHLIGHT_TESTS=ON \
	    -DPython_EXECUTABLE=$(abspath $(BIN)/python) -DCMAKE_MAKE_PROGRAM=$(abspath $(BIN)/ninja)
	$(BIN)/cmake --build build/$* -j $(JOBS) --target _C python rushlight_tests rushlight-run

# Arguments for tests/fuzz/run.py go in FUZZ, as in `make fuzz FUZZ='--seconds 60 zip npy'`.
fuzz: build build-address $(VENV)/checks.stamp $(VENV)/fuzz.stamp
	$(BIN)/cmake --build build/address -j $(JOBS) --target fuzzers
	$(BIN)/python tests/fuzz/seeds.py build/fuzz/corpus
	$(BIN)/python tests/fuzz/run.py --jobs $(JOBS) $(FUZZ)

test-libraries: libraries $(VENV)/checks.stamp
	$(PYTEST) -m '' tests/libraries

test-install: dist
	$(BIN)/python tools/check_packages.py

# The wheel is built from the checkout, so that it knows its commit. auditwheel tags it with the
# oldest Linux that can load it.
dist: $(VENV)/dist.stamp
	rm -rf dist
	$(BIN)/python -m build --sdist --wheel
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --wheel-dir dist dist/*-linux_*.whl
	rm dist/*-linux_*.whl

bench: build libraries $(VENV)/checks.stamp
	$(BIN)/python benchmarks/report.py
	$(BIN)/python benchmarks/speed.py --mode profile
	for name in overhead operators resources compile compile_time int8 records collectives \
	    profiler transforms libraries; do $(BIN)/python benchmarks/$$name.py || exit; done

# On a machine with AVX-512, holds both libraries to AVX2.
bench-avx2: build $(VENV)/checks.stamp
	RUSHLIGHT_SIMD=avx2 ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2 \
	    $(BIN)/python benchmarks/speed.py

# The extension and its stubs go beside the Python sources, which the environment imports in place.
build: $(VENV)/build.stamp
	$(BIN)/cmake -G Ninja -B build -DRUSHLIGHT_PYTHON=ON -DRUSHLIGHT_TESTS=ON \
	    -DPython_EXECUTABLE=$(abspath $(BIN)/python) -DCMAKE_MAKE_PROGRAM=$(abspath $(BIN)/ninja)
	$(BIN)/cmake --build build -j $(JOBS) --target _C stubs rushlight-run
	$(BIN)/cmake --install build --component python --prefix python

lint: build $(VENV)/checks.stamp
	$(BIN)/cmake --build build -j $(JOBS) --target rushlight_tests
	clang-format --dry-run --Werror $(CPP_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

format: $(VENV)/checks.stamp
	clang-format -i $(CPP_FILES)
	$(BIN)/ruff format

docs: build $(VENV)/checks.stamp
	$(BIN)/python tools/compatibility.py > build/compatibility.md
	mv build/compatibility.md docs/compatibility.md

# Before a release: adds its API to the snapshot, and stores a small file of each format.
.PHONY: promises
promises: build $(VENV)/checks.stamp
	$(BIN)/python -m tests.promises.snapshot --extend
	$(BIN)/python -m tests.promises.release

$(VENV)/build.stamp: requirements/build.txt requirements/build.apt
	tools/install_packages.sh requirements/build.apt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -r requirements/build.txt
	echo $(abspath python) > $$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/rushlight.pth
	touch $@

$(VENV)/checks.stamp: $(VENV)/build.stamp requirements/checks.txt requirements/checks.apt
	tools/install_packages.sh requirements/checks.apt
	$(BIN)/pip install --quiet -r requirements/checks.txt
	touch $@

$(VENV)/fuzz.stamp: $(VENV)/build.stamp requirements/fuzz.txt
	$(BIN)/pip install --quiet -r requirements/fuzz.txt
	touch $@

$(VENV)/dist.stamp: $(VENV)/build.stamp requirements/dist.txt
	$(BIN)/pip install --quiet -r requirements/dist.txt
	touch $@

# For the tests that open the profiler's report and trace.
$(VENV)/browser.stamp: $(VENV)/build.stamp requirements/browser.txt requirements/browser.apt
	tools/install_packages.sh requirements/browser.apt
	$(BIN)/pip install --quiet -r requirements/browser.txt
	touch $@

# A second environment, with Hugging Face's libraries and without PyTorch.
libraries: $(LIBRARIES)/libraries.stamp

$(LIBRARIES)/libraries.stamp: requirements/libraries.txt | build
	$(PYTHON) -m venv --clear $(LIBRARIES)
	cp $(VENV)/lib/python*/site-packages/rushlight.pth $(LIBRARIES)/lib/python*/site-packages
	$(LIBRARIES)/bin/python -m rushlight.cli install -r $< -- --quiet --no-compile
	touch $@

clean:
	rm -rf build dist python/rushlight/*.so
