# make demo [SCAN=file.bin] [ARGS=...]   install what is missing, build, label a scan and find its vehicles
# make test                              the quick C++ and Python tests, on the CPU
# make test-all                          also the examples, CUDA, the emulator, sanitizers and slow tests
# make test-long, make test-large        a million random calls; arrays past 2^31 elements
# make test-aarch64|clang|highway        the C++ tests under qemu; with Clang; with Highway 1.4
# make test-lowest, make test-onnx-abi    on the lowest releases of all packages; against ONNX Runtime's header
# make test-sm75, make test-planted      the emulator as sm_75; with faults planted in the kernels
# make sweep-scans FOLDER=...            label other projects' scans and recordings, and check each is kept
# make sweep-transformers                every architecture of Transformers, against eager
# make sweep-openpcdet FOLDER=...        convert a checkout's models; also sweep-mmdet3d, sweep-pointcept
# make sweep-openpcdet-exec FOLDER=...   run and train them unedited; also sweep-pointcept-exec
# make sweep-own-tests FOLDER=...        the tests of torch_scatter or torch_cluster, on the drop-in
# make sweep-pyg FOLDER=...              PyG's own tests, from its checkout, on Skerry's layers
# make docs, make wheel                  the site, in build/site; a manylinux wheel, in build/wheel
# make lint, make format                 the linters; the formatters
# make bench [ARGS=...]                  the tables beside the peers
# make check-install                     every way of installing, from outside the checkout
# make deps, then make gpu-check         the checks for a GPU machine, offline

# Real scans for tests and benchmarks, under points/. Without them those tests are skipped.
DATA ?= ../shared/data
PYTHON ?= python3
# The formatter and the linter are pinned, since their verdicts change between versions.
LLVM := 22

VENV := .venv/bin
CLANG_FORMAT = $(shell command -v clang-format-$(LLVM) || echo clang-format)
CLANG_TIDY = $(shell command -v clang-tidy-$(LLVM) || echo clang-tidy)
CXX_FILES = $(shell find include src python tests examples benchmarks \
              -name '*.h' -o -name '*.cc' -o -name '*.cu' -o -name '*.cuh')

# The presets that this machine can build, beside release.
HAS_NVCC := $(shell command -v nvcc)
IS_X86 := $(filter x86_64,$(shell uname -m))
PRESETS := release $(if $(HAS_NVCC),cuda) $(if $(IS_X86),cuda-emulated)

# The presets and the Python package share most files, and ccache compiles each of those once.
CONFIGURE_FLAGS := -DSKERRY_WERROR=$(if $(CI),ON,OFF) -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
# Without CXX, pip and CMake would call one compiler by two names.
export CXX
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1

# Otherwise each test that starts Python would compile PyTorch's modules again.
unexport PYTHONDONTWRITEBYTECODE

export SKERRY_DATA := $(abspath $(DATA))

.PHONY: demo test test-all test-python test-sass test-sm75 test-planted test-long test-large test-lowest \
  test-onnx-abi lint \
  format docs wheel bench check-install deps gpu-check packages dev-packages lint-packages package \
  quick-build sweep-scans sweep-transformers sweep-pyg sweep-openpcdet sweep-openpcdet-exec \
  sweep-mmdet3d sweep-pointcept sweep-pointcept-exec sweep-own-tests
.NOTPARALLEL:

packages:
	@scripts/install_packages.sh build

dev-packages:
	@scripts/install_packages.sh develop

lint-packages:
	@scripts/install_packages.sh develop $(LLVM)

demo: packages
	@cmake --preset release --log-level=WARNING >/dev/null
	@cmake --build --preset release --target label_scan
	@build/release/examples/label_scan $(if $(SCAN),"$(SCAN)") $(ARGS)

# pip mostly waits, so it works beside the compilers.
quick-build: configure-release
	$(MAKE) --no-print-directory .venv/installed & \
	  cmake --build --preset release --target quick_tests; built=$$?; wait $$! && exit $$built

test: quick-build
	SKERRY_CACHE_DIR=$(abspath build/release/cache) ctest --preset release --parallel 2 -LE slow
	$(MAKE) --no-print-directory package
	$(VENV)/pytest -n 2 --dist loadfile -m 'not slow'

test-all: quick-build $(addprefix test-,$(PRESETS) tsan) $(if $(HAS_NVCC),test-sass) test-python

configure-%: dev-packages
	cmake --preset $* $(CONFIGURE_FLAGS) >/dev/null

configure-cuda: .venv/installed
configure-cuda: CONFIGURE_FLAGS += \
  -DSKERRY_CUTLASS_INCLUDE=$$(realpath .venv/lib/*/site-packages/cutlass_library/source/include)

test-%: configure-%
	cmake --build --preset $*
	SKERRY_CACHE_DIR=$(abspath build/$*/cache) ctest --preset $* --parallel 2 $(CTEST_FLAGS)

# Without a card the longest suites would only repeat those of the release build.
test-cuda: CTEST_FLAGS = $(if $(shell command -v nvidia-smi),,-E '^(attention|conv|properties)$$')

# cuobjdump and nvdisasm come from the environment, since some toolkits lack them.
test-sass: configure-cuda
	cmake --build --preset cuda --target skerry
	PATH="$$PATH:$$(echo .venv/lib/*/site-packages/nvidia/cu13/bin)" \
	  $(VENV)/python scripts/check_sass.py build/cuda $(ARGS)

test-sm75: dev-packages
	cmake --preset cuda-emulated -B build/sm75 -DSKERRY_EMULATED_SM75=ON $(CONFIGURE_FLAGS) >/dev/null
	cmake --build build/sm75 --target attention_test conv_test cuda_intrinsics_test network_test
	GTEST_FILTER='-*/cpu_*' ctest --test-dir build/sm75 --output-on-failure --parallel 2 \
	  -R '^(attention|conv|cuda_intrinsics|network)$$'

test-planted: dev-packages
	$(PYTHON) tests/planted/plant.py build/planted $(ARGS)

$(addprefix test-,aarch64 clang highway): test-%: dev-packages
	scripts/test_port.sh $* $(LLVM)

test-lowest: package
	scripts/test_lowest.sh $(ARGS)

build/onnx-runtime:
	micromamba create --quiet --yes --prefix $(abspath $@) --no-deps --channel conda-forge \
	  'onnxruntime-cpp=*=*cpu*'

test-onnx-abi: build/onnx-runtime
	$(CXX) -std=c++20 -fsyntax-only -Isrc tests/onnx/abi_check.cc \
	  -I$$(dirname $$(find $< -name onnxruntime_c_api.h -print -quit))

# A million calls on the CPU, half of them on a stream, under ASan and UBSan.
test-long: configure-cuda-emulated
	cmake --build --preset cuda-emulated --target properties_test
	SKERRY_PROPERTY_CALLS=500000 build/cuda-emulated/tests/properties/properties_test \
	  --gtest_brief=1 --gtest_filter='*RandomCalls*/cpu_*'

test-large: export SKERRY_LARGE_TESTS := 1
test-large: package test-release
	$(VENV)/pytest tests/python/test_large.py

sweep-scans: package
	$(VENV)/python tests/python/sweep_scans.py "$(FOLDER)"

sweep-transformers: package
	$(VENV)/python tests/python/sweep_transformers.py $(ARGS)

$(addprefix sweep-,openpcdet openpcdet-exec mmdet3d pointcept pointcept-exec own-tests): package
	$(VENV)/python tests/python/$(subst -,_,$@).py "$(FOLDER)" $(ARGS)

sweep-pyg: package
	$(VENV)/python scripts/pyg_tests.py "$(FOLDER)" $(ARGS)

.venv/installed: requirements-dev.txt | dev-packages
	$(PYTHON) -m venv .venv
	$(VENV)/pip install --quiet --no-compile -r requirements-dev.txt
	@touch $@

# Installs the Python package into .venv as a user would, but keeps its build folder.
package: .venv/installed
	$(VENV)/pip install --quiet --no-build-isolation --no-deps . \
	  --config-settings build-dir=build/python \
	  --config-settings cmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON \
	  $(patsubst -D%,--config-settings cmake.define.%,$(CONFIGURE_FLAGS))
	@cp build/python/python/skerry/_core.pyi python/skerry/

test-python: package configure-release
	cmake --build --preset release --target skerry label_scan detect_boxes lidar_backbone word_vectors
	$(VENV)/pytest -n 2 --dist loadfile

# mypy uses one core, so it works beside clang-tidy.
lint: lint-packages package docs $(addprefix configure-,$(PRESETS))
	@$(CLANG_FORMAT) --dry-run --Werror $(CXX_FILES)
	$(VENV)/ruff format --check .
	$(VENV)/ruff check .
	$(VENV)/python scripts/write_api.py | diff docs/api.md -
	$(VENV)/mypy & \
	  $(VENV)/python scripts/run_clang_tidy.py $(CLANG_TIDY) $(addprefix build/,$(PRESETS) python); \
	  tidied=$$?; wait $$! && exit $$tidied

format: lint-packages package
	@$(CLANG_FORMAT) -i $(CXX_FILES)
	$(VENV)/ruff check --quiet --fix-only .
	$(VENV)/ruff format .
	$(VENV)/python scripts/write_api.py >docs/api.md

docs: .venv/installed
	$(VENV)/mkdocs build

wheel: .venv/installed
	scripts/build_wheel.sh $(patsubst -D%,--config-settings cmake.define.%,$(CONFIGURE_FLAGS))

# FBGEMM's wheel loads only on the PyTorch that it was built for.
build/fbgemm/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet fbgemm-gpu-cpu==1.9.0 'torch==2.14.*' numpy
	@touch $@

bench: package configure-release $(if $(IS_X86),build/fbgemm/installed)
	cmake --build --preset release --target machine_limits runtime_benchmark word_vectors
	PYTHONPATH=examples $(VENV)/python benchmarks/cpu.py --data $(DATA) \
	  $(if $(IS_X86),--fbgemm build/fbgemm/bin/python) $(ARGS)
	build/release/benchmarks/runtime_benchmark
	PYTHONPATH=examples $(VENV)/python benchmarks/dense_sweep.py

check-install: dev-packages
	scripts/check_install.sh $(ARGS)

deps: dev-packages
	scripts/gather_deps.sh

gpu-check:
	scripts/gpu_check.sh $(ARGS)
