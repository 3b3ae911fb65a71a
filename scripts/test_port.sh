#!/usr/bin/env bash
# Builds the C++ tests for another processor, compiler or Highway, and runs them. What they need
# beyond Debian's tools is unpacked under build/, so the system's libraries stay as they are.
#
#   test_port.sh aarch64|clang|highway <llvm> [ctest's options]
set -euo pipefail
cd "$(dirname "$0")/.."
port=$1 llvm=$2
shift 2
extras=$PWD/build/$port-extras
options=(-DSKERRY_BENCHMARKS=OFF -DSKERRY_WERROR=ON -DCMAKE_CXX_COMPILER_LAUNCHER=ccache)

unpack_arm_packages() {
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o APT::Sandbox::User="$(id -un)" -o Dir::State::Lists="$extras/lists" -o Dir::Cache="$extras")
  mkdir -p "$extras/lists/partial"
  "${apt[@]}" update
  (cd "$extras" && "${apt[@]}" download "$@")
  for package in "$extras"/*.deb; do dpkg-deb --extract "$package" "$extras"; done
}

case $port in
  aarch64)
    scripts/install_packages.sh also g++-aarch64-linux-gnu qemu-user
    [[ -d $extras/usr ]] || unpack_arm_packages libhwy-dev libhwy1 libfmt-dev libfmt9 libgtest-dev \
      libgmock-dev
    libraries=$extras/usr/lib/aarch64-linux-gnu
    export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu QEMU_CPU=${QEMU_CPU:-cortex-a72}
    export QEMU_SET_ENV=LD_LIBRARY_PATH=$libraries
    # qemu-user can neither run the test program anew nor start a thread in a forked child, and
    # takes ten minutes over a real scan.
    export GTEST_FILTER='-Environment.*:Exit.*:Fork.Leaves*'
    unset SKERRY_DATA
    options+=(-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64
      -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CROSSCOMPILING_EMULATOR=qemu-aarch64
      -DCMAKE_PREFIX_PATH="$extras/usr" -DCMAKE_CXX_FLAGS=-Wno-psabi)
    ;;
  clang)
    # Debian's releases of libomp exclude each other, so this takes the default one.
    scripts/install_packages.sh also "clang-$llvm" libomp-dev
    # libstdc++ 12's stable_sort calls a function that it deprecates.
    flags="-fopenmp=libiomp5 -Wno-error=deprecated-declarations"
    options+=(-DCMAKE_CXX_COMPILER="clang++-$llvm"
      -DCMAKE_CXX_FLAGS="$flags -idirafter $(g++ -print-file-name=include)")
    ;;
  highway)
    [[ -d $extras ]] || micromamba create --quiet --yes --prefix "$extras" --no-deps \
      --channel conda-forge libhwy=1.4
    options+=(-Dhwy_DIR="$extras/lib/cmake/hwy")
    ;;
esac

cmake --preset release -B "build/$port" --log-level=WARNING "${options[@]}"
cmake --build "build/$port"
SKERRY_CACHE_DIR=$PWD/build/$port/cache ctest --test-dir "build/$port" --output-on-failure \
  --no-tests=error --parallel 2 "$@"
