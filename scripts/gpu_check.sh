#!/usr/bin/env bash
# Builds Skerry for this machine's GPU from the tree and deps/ alone, checks it, and writes one
# report as it goes. The most informative stage comes first, and every stage runs even if an earlier
# one failed, since GPU time is hard to come by. A stage that cannot run fails the check.
#
#   gpu_check.sh [--rehearse | --plan] [report.md]
#
# --rehearse goes as far as it can without a GPU. --plan only configures and asks for each stage's
# targets, with the machine's own packages if there is no deps/. BUILD moves the build folder.
set -uo pipefail

rehearse=false plans=false
[[ ${1:-} != --plan ]] || plans=true
if [[ ${1:-} == --rehearse ]] || $plans; then
  rehearse=true
  shift
fi
root=$(cd "$(dirname "$0")/.." && pwd)
readonly deps=$root/deps build=${BUILD:-$root/build/gpu-check} python=${PYTHON:-python3}
report=$(realpath -m "${1:-$build/report.md}")
cd "$root" || exit

die() {
  echo "gpu_check: $1" >&2
  exit 1
}

PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
$plans || [[ -d $deps/src ]] ||
  die "deps/ is missing: run scripts/gather_deps.sh on a machine with a network"
command -v nvcc >/dev/null || die "nvcc is not on PATH"

ask_card() { nvidia-smi --id=0 --format=csv,noheader "--query-gpu=$1" 2>/dev/null; }
if card=$(ask_card name); then
  driver=$(ask_card driver_version)
  architecture=$(ask_card compute_cap | tr -d .)
  has_gpu=true
elif $rehearse; then
  card="none: this is a rehearsal, and nothing ran on a GPU" driver=none architecture=80
  has_gpu=false
else
  die "nvidia-smi finds no GPU (--rehearse goes on without one)"
fi

rm -rf "$build/logs"
mkdir -p "$build/logs" "$(dirname "$report")"

# The machine's own tools and packages come first, and deps/ fills the gaps.
unpack_tool() {
  "$python" -m zipfile -e "$deps/tools/$1"-*.whl "$build/tools/$1"
  local program
  program=$(find "$build/tools/$1" -type f -name "$1" \( -path '*/bin/*' -o -path '*/scripts/*' \))
  chmod +x "${program%/*}"/*
  PATH=${program%/*}:$PATH
}
{ echo 3.22; cmake --version 2>/dev/null | grep -om1 '[0-9.]*[0-9]' || echo 0; } | sort -CV ||
  unpack_tool cmake
command -v ninja >/dev/null || unpack_tool ninja
export SKERRY_BUILD=$build SKERRY_CACHE_DIR=$build/cache
export PYTHONPATH=$build/python:$root/examples${PYTHONPATH:+:$PYTHONPATH}
for package in pytest hypothesis; do
  "$python" -c "import $package" 2>/dev/null || PYTHONPATH=$PYTHONPATH:$deps/python/$package
done

rows=() shown=() failures=0

# Only a rehearsal may leave a stage out.
not_run() {
  rows+=("| $1 | not run: $2 | |")
  $rehearse || ((++failures))
  write_report >"$report"
}

# step <name> <seconds allowed> <command>...; its log is in the report if it fails or SHOW is set.
step() {
  local name=$1 limit=$2 start=$SECONDS result=passed
  shift 2
  echo "gpu_check: $name"
  $rehearse && limit=0 # No limit: a rehearsal may have few cores.
  timeout --kill-after=5 "$limit" "$@" >"$build/logs/$name" 2>&1
  local status=$?
  ((status == 0)) || result="FAILED with status $status"
  ((status != 124)) || result="FAILED: not done after $limit s"
  ((status == 0)) || ((++failures))
  [[ $status == 0 && -z ${SHOW:-} ]] || shown+=("$name")
  rows+=("| $name | $result | $((SECONDS - start)) |")
  write_report >"$report"
  return $status
}

configure() {
  local options=(-DSKERRY_CUDA=ON "-DCMAKE_CUDA_ARCHITECTURES=$architecture-real"
    -DSKERRY_PYTHON=ON -DSKERRY_TESTS=ON -DSKERRY_BENCHMARKS=ON
    "-DPython_EXECUTABLE=$("$python" -c 'import sys; print(sys.executable)')")
  if [[ -d $deps/src ]]; then
    options+=("-Dnanobind_ROOT=$deps/python/nanobind/nanobind/cmake"
      "-DCMAKE_INCLUDE_PATH=$deps/include" -DFETCHCONTENT_FULLY_DISCONNECTED=ON)
    local source name
    for source in "$deps"/src/*; do
      name=${source##*/}
      options+=("-DCMAKE_DISABLE_FIND_PACKAGE_$name=ON" "-DFETCHCONTENT_SOURCE_DIR_${name^^}=$source")
    done
  else
    options+=("-Dnanobind_ROOT=$("$python" -m nanobind --cmake_dir)")
  fi
  export CMAKE_POLICY_VERSION_MINIMUM=3.5 # CMake 4 would refuse the older of those sources.
  step configure 60 cmake -S . -B "$build" -G Ninja "${options[@]}"
}

# build_for <stage> <seconds allowed> <target>...; returns whether the stage is then to run.
build_for() {
  local stage=$1 limit=$2 flags=(-k 0)
  shift 2
  ! $plans || flags+=(-n)
  step "build for $stage" "$limit" cmake --build "$build" --target "$@" -- "${flags[@]}"
  ! $plans
}

check_device() {
  # If the intrinsics differ from their emulated twins, that explains what fails after them.
  SHOW=1 step intrinsics 30 "$build/tests/cuda_intrinsics_test" --gtest_brief=1
  # Without this, a GPU that CUDA cannot use would pass by having all its tests left out.
  if $has_gpu; then SHOW=1 step "device" 20 "$build/examples/two_streams" --device cuda; fi
}

run_tests() {
  SHOW=1 step tests 120 ctest --test-dir "$build" --parallel 8 --output-on-failure \
    --exclude-regex '^cuda_intrinsics$'
}

run_python_tests() {
  SHOW=1 step "python tests" 120 "$python" -m pytest -q -rs --continue-on-collection-errors \
    tests/python -k 'cuda or gpu' --ignore tests/python/test_build.py
}

run_sanitizer() {
  if ! $has_gpu; then
    not_run compute-sanitizer "there is no GPU"
  elif ! command -v compute-sanitizer >/dev/null; then
    not_run compute-sanitizer "it is not installed"
  else
    find "$build/tests" -type f -name '*_test' >"$build/programs"
    local tool
    for tool in memcheck racecheck synccheck; do
      # Some tests make calls fail on purpose, some fork, and one has billions of indices.
      GTEST_FILTER='*/cuda:Cuda*:Intrinsics*-*Past32Bits*:Exit*' GTEST_BRIEF=1 \
        step "compute-sanitizer $tool" 45 xargs -a "$build/programs" -d '\n' -n 1 -P 8 \
        compute-sanitizer --tool "$tool" --error-exitcode 1 --report-api-errors no \
        --require-cuda-init no
    done
  fi
}

run_benchmarks() {
  local benchmark
  for benchmark in benchmarks/*_gpu.py; do
    if $has_gpu; then
      SHOW=1 step "${benchmark##*/}" 60 "$python" "$benchmark" --data "${SKERRY_DATA:-.}"
    else
      not_run "${benchmark##*/}" "there is no GPU"
    fi
  done
  SHOW=1 step runtime_benchmark 40 "$build/benchmarks/runtime_benchmark" --benchmark_min_time=0.1
}

run_stages() {
  build_for "the device" 90 cuda_intrinsics_test two_streams && check_device
  build_for "the tests" 300 tests/all examples/all && run_tests
  build_for Python 120 python/all && run_python_tests
  build_for "the benchmarks" 30 runtime_benchmark && run_benchmarks
  $plans || run_sanitizer
}

write_report() {
  local name
  cat <<END
# Skerry on a GPU

- Card: $card
- Driver: $driver
- Built for sm_$architecture by nvcc $(nvcc --version | sed -n 's/.*, V//p') and $("${CXX:-c++}" --version | sed -n 1p)
- Commit: $(git describe --always --dirty 2>/dev/null || echo "$(<"$deps/commit"), when deps/ was gathered")
- $(date -u +%F), $(nproc) cores, $SECONDS s, $failures steps failed

| Step | Result | Seconds |
|---|---|---|
END
  printf '%s\n' "${rows[@]}"
  for name in "${shown[@]}"; do
    printf '\n## %s\n\n```\n%s\n```\n' "$name" "$(tail -n 150 "$build/logs/$name")"
  done
}

configure && run_stages
printf '%s\n' "${rows[@]}"
echo "gpu_check: the report is in $report"
((failures == 0))
