#!/usr/bin/env bash
# Installs the last commit in each way that a user can, outside the checkout, and runs an example.
#
#   check_install.sh [wheel] [git] [find_package] [fetch_content]     all four by default
set -euo pipefail

root=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
commit=$(git -C "$root" rev-parse HEAD)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
export CMAKE_GENERATOR=Ninja CMAKE_BUILD_TYPE=Release

mkdir source
git -C "$root" archive "$commit" | tar -x -C source

check_size() {
  local kib
  kib=$(du -sk "$1" | cut -f1)
  echo "installed size: $kib KiB"
  ((kib * 1024 < 15000000)) || { echo "That is over 15 MB" >&2; exit 1; }
}

# Runs the manual's examples that need no PyTorch, where only $2 and what it requires are installed.
run_manual_examples() {
  "${PYTHON:-python3}" -m venv "$1"
  "$1/bin/pip" install --quiet "$2"
  diff <(printf 'numpy\nskerry\n') <("$1/bin/pip" freeze | sed 's/[ =].*//' | sort)
  awk '/^```/ { inside = $0 == "```python"; next } inside' source/docs/{convolution,dense}.md >example.py
  grep -q skerry example.py
  "$1/bin/python" example.py
  "$1/bin/python" -m skerry
  check_size "$1"/lib/python*/site-packages/skerry
  convert_and_run "$PWD/$1/bin"
}

# With the extras: a config and a checkpoint become boxes, and a scan gets its labels.
convert_and_run() (
  "$1/python" -c 'from importlib.metadata import requires; print(*requires("skerry"), sep="\n")' |
    sed -nE 's/ *; extra == "(torch|scans)"//p' >"$1/extras.txt"
  "$1/pip" install --quiet --no-compile -r "$1/extras.txt" pyyaml
  cd "$(mktemp -d -p .)"
  PYTHONPATH=$work/source/examples "$1/python" "$work/source/tests/python/stand_in_configs.py" "$PWD"
  "$1/skerry" convert OpenPCDet/tools/cfgs/kitti_models/second.yaml second.pth --example example.bin \
    -o second.safetensors
  "$1/skerry" run second.safetensors example.bin -o boxes.json --preview top.png
  grep -q '"class"' boxes.json
  "$1/skerry" run "$work/source/examples/lidar/street_unet.safetensors" example.bin -o labelled.ply
)

# Builds the LiDAR example in a project of its own, with the given CMake options.
run_lidar_example() {
  local project=$1
  shift
  cp -r source/tests/install "$project"
  cp -r source/examples/lidar source/examples/lidar_backbone.cc "$project"
  cmake -S "$project" -B "$project/build" --log-level=WARNING "$@"
  cmake --build "$project/build"
  "$project/build/user"
  "$project/build/lidar_backbone" --runs=1
}

check_wheel() {
  "${PYTHON:-python3}" -m venv builder
  builder/bin/pip install --quiet build
  builder/bin/python -m build --outdir dist source  # The sdist, then a wheel from that.
  run_manual_examples from_wheel dist/*.whl
}

check_git() { run_manual_examples from_git "git+file://$root@$commit"; }

check_find_package() {
  cmake -S source -B library --log-level=WARNING
  cmake --build library
  cmake --install library --prefix "$work/prefix"
  rm -r library
  check_size prefix
  run_lidar_example installed -DCMAKE_PREFIX_PATH="$work/prefix"
}

check_fetch_content() {
  run_lidar_example fetched -DSKERRY_GIT_URL="file://$root" -DSKERRY_GIT_TAG="$commit"
}

(($# > 0)) || set -- wheel git find_package fetch_content
for way; do
  echo "== $way"
  "check_$way"
done
echo "Installed and ran: $*"
