# Each target first installs the Debian or Ubuntu packages that it lacks, and says so.

PYTHON ?= python3
JOBS ?= $(shell nproc)

VENV := $(CURDIR)/.venv/bin
REPORTS := $(CURDIR)/build/reports

OLDEST_PYTORCH := 2.11.0
# clang-tidy takes minutes for all files, so it checks those that differ from this commit.
LATEST_RELEASE := cfea64f

.PHONY: build demo wheel test test-pytorch test-oldest-pytorch test-threads test-sanitized test-all
.PHONY: fuzz lint format clean wheel-installed lint-tools
.NOTPARALLEL:

# Without cached bytecode, each process would spend seconds on compiling PyTorch's sources.
unexport PYTHONDONTWRITEBYTECODE

# The library, the command and the examples, in build/release.
build:
	@scripts/setup.sh build
	cmake --preset release -DBRAZE_BUILD_TESTS=OFF
	cmake --build --preset release -j $(JOBS) $(if $(TARGET),--target $(TARGET))

demo: TARGET = demo
demo: build
	build/release/bin/demo

# In dist. It needs no compiler and no LLVM where it is installed.
wheel:
	PYTHON=$(PYTHON) CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) scripts/build_wheel.sh

# ccache serves the C++ that `pip install .` has just compiled to the build of the tests, as long as
# both call the compiler by one name.
test: wheel-installed
	cmake --preset release -DBRAZE_BUILD_TESTS=ON
	cmake --build --preset release -j $(JOBS)
	rm -rf $(REPORTS)
	GTEST_OUTPUT=xml:$(REPORTS)/ ctest --preset release -j $(JOBS)
	PATH="$(VENV):$$PATH" pytest --junitxml $(REPORTS)/pytest.xml
	@$(VENV)/python scripts/report_skips.py $(REPORTS)
	@echo "The tests with PyTorch, a download of gigabytes, are left to 'make test-pytorch'."

PYTORCH_TESTS = OMP_NUM_THREADS=1 $(VENV)/pytest --numprocesses $(JOBS)

test-pytorch: wheel-installed
	$(VENV)/pip install --quiet --no-compile --requirement scripts/requirements-pytorch.txt
	$(PYTORCH_TESTS) tests/python/pytorch $(if $(BRAZE_TEST_ALL),,-m 'not slow')

# The other files import packages that need the newest release.
test-oldest-pytorch: OLDEST = $(CURDIR)/build/pytorch-$(OLDEST_PYTORCH)
test-oldest-pytorch: wheel-installed
	test -d $(OLDEST)/torch || \
	  $(VENV)/pip install --quiet --no-compile --target $(OLDEST) torch==$(OLDEST_PYTORCH) pytest-xdist
	PYTHONPATH=$(OLDEST) $(PYTORCH_TESTS) -m short $$(grep -l mark.short tests/python/pytorch/*.py)

# The kernel runtime's tests under ThreadSanitizer, which cannot cope with a randomised layout.
test-threads:
	@scripts/setup.sh build test
	cmake --preset tsan
	cmake --build build/tsan -j $(JOBS) --target test_jit test_drivers_gpu
	setarch -R build/tsan/bin/test_jit
	setarch -R build/tsan/bin/test_drivers_gpu --gtest_filter='*Threads*'

# The unit tests under AddressSanitizer and UndefinedBehaviorSanitizer.
test-sanitized:
	@scripts/setup.sh build test sanitize
	cmake --preset sanitize
	cmake --build build/sanitize -j $(JOBS) --target unit_tests fuzzers
	ctest --preset sanitize -j $(JOBS)

# Every test, where the targets above take samples of the long lists.
test-all: export BRAZE_TEST_ALL = 1
test-all: test test-pytorch test-oldest-pytorch test-threads test-sanitized lint

# Runs each fuzzer for so many seconds, going on from the inputs that earlier runs kept.
FUZZERS ?= onnx graph_text npy bundle cache_entry
FUZZ_SECONDS ?= 180

fuzz: wheel-installed
	@scripts/setup.sh sanitize
	cmake --preset sanitize
	cmake --build build/sanitize -j $(JOBS) --target fuzzers
	$(VENV)/python tests/fuzz/seeds.py build/fuzz
	for name in $(FUZZERS); do \
	  build/sanitize/bin/fuzz_$$name -max_total_time=$(FUZZ_SECONDS) -timeout=60 \
	    -artifact_prefix=build/fuzz/$$name- build/fuzz/$$name || exit; \
	done

wheel-installed:
	@scripts/setup.sh build test
	$(PYTHON) -m venv .venv
	$(VENV)/pip install --quiet --requirement scripts/requirements-test.txt
	CXX=$${CXX:-c++} CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) \
	  $(VENV)/pip install . --config-settings build-dir=build/wheel

C_FAMILY = git ls-files --cached --others --exclude-standard '*.h' '*.c' '*.cpp' '*.cu'
TIDIED = scripts/sources_to_lint.sh $(if $(BRAZE_TEST_ALL),,$(LATEST_RELEASE))

lint: lint-tools
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy
	$(C_FAMILY) | xargs clang-format-19 --dry-run --Werror
	cmake --preset dev -B build/lint -DBRAZE_WERROR=OFF -DBRAZE_BUILD_PYTHON=ON \
	  -DPython_EXECUTABLE=$(VENV)/python
	$(TIDIED) | grep -v ^tests/fuzz/ | xargs -r -n 4 -P $(JOBS) clang-tidy-22 -quiet -p build/lint
	$(TIDIED) | grep ^tests/fuzz/ | xargs -r -I FILE \
	  clang-tidy-22 -quiet FILE -- -std=c++20 -DFMT_HEADER_ONLY -Iinclude -Isrc -I.

format: lint-tools
	$(VENV)/ruff format
	$(C_FAMILY) | xargs clang-format-19 -i

lint-tools:
	@scripts/setup.sh build test lint
	$(PYTHON) -m venv .venv
	$(VENV)/pip install --quiet --requirement scripts/requirements-lint.txt

clean:
	rm -rf build dist .venv
