#!/usr/bin/env bash
# Builds a manylinux wheel in build/wheel, and runs it where there is nothing but Python and NumPy.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/install_packages.sh also patchelf
bin=$PWD/.venv/bin
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$bin/pip" wheel --quiet --no-build-isolation --no-deps --wheel-dir "$work" . \
  --config-settings build-dir=build/wheel-objects \
  --config-settings cmake.define.SKERRY_BUNDLE_OPENMP=ON "$@"
rm -rf build/wheel
"$bin/auditwheel" repair --wheel-dir build/wheel "$work"/*.whl
"$bin/auditwheel" show build/wheel/*.whl

"$bin/python" -m venv "$work/user"
"$work/user/bin/pip" install --quiet build/wheel/*.whl
cd "$work"
PATH='' user/bin/python - <<'EOF'
from pathlib import Path

import skerry as sk

assert sk.sum(sk.asarray([1.0, 2.0])).item() == 3
for line in Path("/proc/self/maps").read_text().splitlines():
    if any(name in line for name in ("libgomp", "libfmt", "libhwy")):
        assert "site-packages/skerry" in line, f"not from the wheel: {line}"
EOF
