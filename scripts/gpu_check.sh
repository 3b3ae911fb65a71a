#!/usr/bin/env bash
# Builds Skerry for this machine's GPU from the tree and deps/ alone, checks it, and writes one
# report as it goes. The most informative stage comes first, and every stage runs even if an earlier
# one failed, since GPU time is hard to come by. A stage that cannot run fails the check.
set -uo pipefail

readonly all_stages=(device tests python benchmarks sanitizer)
readonly usage="gpu_check.sh [--stages NAME...] [--out DIR] [--seconds N] [--rehearse | --plan]
  --stages    of: ${all_stages[*]}. By default all but the last
  --out       takes report.md, and a log for each stage
  --seconds   for the whole run, 540 by default
  --rehearse  goes as far as it can without a GPU, with no time limits
  --plan      only configures and asks for each stage's targets, even without deps/
BUILD moves the build folder, which a later run reuses. PYTHON names the interpreter."

die() {
  echo "gpu_check: $1" >&2
  exit 2
}

root=$(cd "$(dirname "$0")/.." && pwd)
readonly deps=$root/deps build=${BUILD:-$root/build/gpu-check} python=${PYTHON:-python3}
stages=("${all_stages[@]::4}") out=$build seconds=540 rehearse=false plans=false
while (($# > 0)); do
  case $1 in
    --rehearse) rehearse=true ;;
    --plan) rehearse=true plans=true ;;
    --out) out=${2:?--out needs a folder} && shift ;;
    --seconds) seconds=${2:-} && shift ;;
    --stages)
      stages=()
      while [[ ${2:--} != -* ]]; do IFS=, read -ra more <<<"$2" && stages+=("${more[@]}") && shift; done
      ;;
    --help) echo "$usage" && exit ;;
    *) die "unknown argument $1"$'\n'"$usage" ;;
  esac
  shift
done
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "--seconds needs a positive number, got '$seconds'"
for stage in "${stages[@]:-}"; do
  [[ " ${all_stages[*]} " == *" $stage "* ]] || die "no stage is called '$stage': choose from ${all_stages[*]}"
done
out=$(realpath -m "$out")
cd "$root" || exit

PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
$plans || [[ -d $deps/src ]] ||
  die "deps/ is missing: run scripts/gather_deps.sh on a machine with a network"
command -v nvcc >/dev/null || die "nvcc is not on PATH"
interpreter=$("$python" -c 'import sys; print(sys.executable)') || die "PYTHON does not run: $python"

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

rm -rf "$build/steps"
mkdir -p "$build/steps" "$out" || exit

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
export SKERRY_BUILD=$build SKERRY_CACHE_DIR=$build/cache PYTHONUNBUFFERED=1
export PYTHONPATH=$build/python:$root/examples${PYTHONPATH:+:$PYTHONPATH}
has_package() { "$python" -c "import importlib.util as u; exit(not u.find_spec('$1'))"; }
for package in pytest hypothesis spconv_triton; do
  has_package $package || PYTHONPATH=$PYTHONPATH:$deps/python/$package
done

rows=() shown=() unfinished=() failures=0

note() {
  rows+=("| $stage | $1 | $2 | ${3:-} |")
  write_report >"$out/report.md"
}

# Only a rehearsal may leave a step out.
not_run() {
  $rehearse || ((++failures))
  note "$1" "not run: $2"
}

# The first errors with the lines after them, or else the end.
first_errors() {
  grep -E -m 6 -A 4 '(^|[ :])([Ee]rror|ERROR|Failure)\b|^FAILED|^E  |^Traceback' "$1" | cut -c -300 ||
    tail -n 20 "$1"
}

# step <name> <seconds allowed> <command>...; with SHOW set, the report has the end of its output.
step() {
  local name=$1 limit=$2 start=$SECONDS result=passed
  local log=$build/steps/$1 left=$((seconds - SECONDS - 5))
  shift 2
  echo "gpu_check: $name"
  ((limit <= left)) || limit=$left
  if $rehearse; then
    limit=0 # No limit: a rehearsal may have few cores.
  elif ((limit <= 0)); then
    [[ ${unfinished[*]} == *$stage* ]] || unfinished+=("$stage")
    not_run "$name" "the $seconds s were over"
    return 1
  fi
  echo "== $name" >>"$out/$stage.log"
  timeout --kill-after=3 "$limit" "$@" 2>&1 | tee -a "$out/$stage.log" >"$log"
  local status=${PIPESTATUS[0]}
  if ((status != 0)); then
    ((++failures))
    result="FAILED with status $status"
    if ((SECONDS - start >= limit && limit > 0)); then
      result="FAILED: not done after $limit s"
      [[ ${unfinished[*]} == *$stage* ]] || unfinished+=("$stage")
    fi
    first_errors "$log" | tee "$log, first errors"
    shown+=("$name, first errors")
  fi
  [[ -z ${SHOW:-} ]] || shown+=("$name")
  note "$name" "$result" $((SECONDS - start))
  return "$status"
}

configure() {
  local options=(-DSKERRY_CUDA=ON "-DCMAKE_CUDA_ARCHITECTURES=$architecture-real"
    -DSKERRY_PYTHON=ON -DSKERRY_TESTS=ON -DSKERRY_BENCHMARKS=ON "-DPython_EXECUTABLE=$interpreter")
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

# build_targets <target>...; returns whether the stage is then to run. What did build is run.
build_targets() {
  local flags=(-k 0)
  ! $plans || flags+=(-n)
  step "build for $stage" "$seconds" cmake --build "$build" --target "$@" -- "${flags[@]}"
  ! $plans
}

stage_device() {
  build_targets cuda_intrinsics_test two_streams || return
  # If the intrinsics differ from their emulated twins, that explains what fails after them.
  SHOW=1 step intrinsics 30 "$build/tests/cuda_intrinsics_test" --gtest_brief=1
  # Without this, a GPU that CUDA cannot use would pass by having all its tests left out.
  if $has_gpu; then SHOW=1 step "two streams" 20 "$build/examples/two_streams" --device cuda; fi
}

stage_tests() {
  build_targets tests/all examples/all || return
  # The CPU's own cases, and installing, are CI's business.
  GTEST_FILTER='-*/cpu_*' SHOW=1 step "C++ tests" 90 ctest --test-dir "$build" --parallel 8 \
    --output-on-failure --exclude-regex '^(cuda_intrinsics|install|installed_package)$'
}

stage_python() {
  build_targets python/all || return
  local options=(-k 'cuda or gpu')
  $has_gpu || options=(-k 'cuda or gpu or test_whole_models or test_waits')
  ! has_package xdist || options+=(-n "$(($(nproc) < 8 ? $(nproc) : 8))")
  SHOW=1 step "Python tests" 120 "$python" -m pytest -q -rfE --continue-on-collection-errors \
    tests/python "${options[@]}" --ignore tests/python/test_build.py
}

stage_benchmarks() {
  build_targets python/all runtime_benchmark || return
  local family
  for family in conv detectors attention rows dense; do
    if $has_gpu; then
      SHOW=1 step "$family benchmark" 90 "$python" "benchmarks/${family}_gpu.py" --data "${SKERRY_DATA:-.}"
    else
      not_run "$family benchmark" "there is no GPU"
    fi
  done
  SHOW=1 step "runtime benchmark" 40 "$build/benchmarks/runtime_benchmark" --benchmark_min_time=0.1
}

stage_sanitizer() {
  build_targets tests/all || return
  $has_gpu || { not_run compute-sanitizer "there is no GPU"; return; }
  command -v compute-sanitizer >/dev/null || { not_run compute-sanitizer "it is not installed"; return; }
  find "$build/tests" -type f -name '*_test' >"$build/programs"
  local tool
  for tool in memcheck racecheck synccheck; do
    # Some tests make calls fail on purpose, some fork, and one has billions of indices.
    GTEST_FILTER='*/cuda:Cuda*:Intrinsics*-*Past32Bits*:Exit*' GTEST_BRIEF=1 \
      step "$tool" 150 xargs -a "$build/programs" -d '\n' -n 1 -P 8 \
      compute-sanitizer --tool "$tool" --error-exitcode 1 --report-api-errors no --require-cuda-init no
  done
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

| Stage | Step | Result | Seconds |
|---|---|---|---|
END
  printf '%s\n' "${rows[@]}"
  for name in "${shown[@]}"; do
    printf '\n## %s\n\n```\n%s\n```\n' "$name" "$(tail -n 150 "$build/steps/$name")"
  done
}

for stage in setup "${stages[@]}"; do : >"$out/$stage.log"; done
stage=setup
if configure; then
  for stage in "${stages[@]}"; do "stage_$stage"; done
fi
printf '%s\n' "${rows[@]}"
echo "gpu_check: the report is in $out/report.md"
((${#unfinished[@]} == 0)) || echo "gpu_check: go on with --stages ${unfinished[*]}"
((failures == 0))
