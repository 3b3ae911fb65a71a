#!/usr/bin/env bash
# Runs the quick Python tests on the lowest release of every package that pyproject.toml bounds.
# Some extras need a later PyTorch than the drop-ins do, so there are two environments.
#
#   test_lowest.sh [pytest's arguments]
set -euo pipefail
cd "$(dirname "$0")/.."
unset CI # Tests of what needs a later release are skipped here.

# test_with <name> <extra>...
test_with() {
  local folder=build/lowest-$1
  shift
  .venv/bin/python -m venv "$folder"
  .venv/bin/python scripts/lowest_versions.py "$@" >"$folder/pins.txt"
  "$folder/bin/pip" install --quiet --no-compile -r "$folder/pins.txt" \
    hypothesis mcap plyfile pytest pytest-xdist pyyaml safetensors scipy shapely tabulate torch_geometric
  PYTHONPATH=$PWD/build/python/python "$folder/bin/pytest" -n 2 --dist loadfile -m 'not slow' "${options[@]}"
}

options=("$@")
test_with drop-ins torch scans cluster e57 recordings
test_with exports torch onnx transformers examples
