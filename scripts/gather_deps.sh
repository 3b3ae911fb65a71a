#!/usr/bin/env bash
# Fills deps/ with what gpu_check.sh needs on an offline machine. Run it on Debian or Ubuntu, where
# Skerry's build packages are installed. That machine's C library and Python may differ from this
# one's, so libraries go as source and Python packages as pure Python.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly python=${PYTHON:-python3}
readonly limit_mib=50
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
readonly deps=$work/deps

# Into lists of our own, so that it needs no root and leaves the system's alone.
gather_sources() {
  mkdir -p "$work"/apt/{parts,lists/partial} "$deps/src"
  local file
  for file in /etc/apt/sources.list /etc/apt/sources.list.d/{debian,ubuntu}.sources; do
    [[ -f $file ]] || continue
    sed -E 's/^deb /deb-src /; s/^Types:.*/Types: deb-src/' "$file" >"$work/apt/parts/${file##*/}"
  done
  local apt=(apt-get -qq -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$work/apt/parts"
    -o "Dir::State::Lists=$work/apt/lists" -o "Dir::Cache=$work/apt")
  "${apt[@]}" update
  local pair
  for pair in hwy:highway fmt:fmtlib GTest:googletest benchmark:benchmark; do
    (cd "$work" && "${apt[@]}" source --download-only --only-source "${pair#*:}")
    # Debian's patches count on Debian's own build rules.
    dpkg-source -q --no-check --no-copy --skip-patches -x "$work/${pair#*:}"_*.dsc \
      "$deps/src/${pair%:*}" >/dev/null
  done
  rm -rf "$deps"/src/*/{debian,doc,docs,g3doc} "$deps"/src/{fmt,benchmark}/test
}

# The system's copy of a header.
locate() {
  echo "#include <$1>" | "${CXX:-c++}" -x c++ -M - | tr ' ' '\n' | grep "/$1\$" | sed -n 1p
}

gather_headers() {
  mkdir -p "$deps/include"
  local header path
  for header in nlohmann/json.hpp CLI/CLI.hpp stb/stb_image_write.h Random123/philox.h \
    kissfft/kissfft.hh; do
    path=$(locate "$header")
    cp -rL "${path%/*}" "$deps/include/"
  done
  # All of Boost would not fit. Its config and predef pick files by compiler, so they go whole.
  path=$(locate boost/stacktrace.hpp)
  (
    cd "${path%/boost/*}"
    echo '#include <boost/stacktrace.hpp>' | "${CXX:-c++}" -std=c++20 -x c++ -M - |
      grep -o 'boost/[^ ]*' | xargs cp --parents -t "$deps/include"
    cp -r --parents boost/{config,predef,stacktrace} "$deps/include"
  )
}

gather_python() {
  local pip=("$python" -m pip --quiet --disable-pip-version-check)
  local package
  for package in nanobind pytest hypothesis; do
    # The last three are for Python 3.10.
    "${pip[@]}" install --no-compile --only-binary :all: --platform any --python-version 3.10 \
      --target "$deps/python/$package" "$package" exceptiongroup tomli typing_extensions
  done
  "${pip[@]}" install --no-compile --no-deps --only-binary :all: --target "$deps/python/spconv_triton" \
    spconv-triton
  "${pip[@]}" download --no-deps --only-binary :all: --platform "manylinux2014_$(uname -m)" \
    --dest "$deps/tools" 'cmake<4' ninja
}

gather_sources
gather_headers
gather_python
git describe --always --dirty >"$deps/commit" # For a copy of the tree that lacks .git.

size_mib() { du -sm --apparent-size "$1" | cut -f1; }
if (($(size_mib "$deps") >= limit_mib)); then
  echo "gather_deps: CMake does not fit in $limit_mib MiB, so the GPU machine needs its own" >&2
  rm "$deps"/tools/cmake-*
fi
rm -rf deps
mv "$deps" deps
echo "deps/ is ready: $(size_mib deps) MiB"
