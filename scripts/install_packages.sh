#!/usr/bin/env bash
# Installs the missing system packages on Debian or Ubuntu. Elsewhere it names what is missing.
#
#   install_packages.sh build             what the library, its examples and its tests need
#   install_packages.sh develop [<llvm>]  also what `make test` needs, and with <llvm> `make lint`
#   install_packages.sh also <package>... what `build` installs, and these
set -euo pipefail

# Each entry is a Debian package, then a program or a header that shows that it is there.
needs=(
  g++:c++ cmake:cmake ninja-build:ninja
  libhwy-dev:hwy/highway.h libfmt-dev:fmt/format.h nlohmann-json3-dev:nlohmann/json.hpp
  libboost-dev:boost/stacktrace.hpp librandom123-dev:Random123/philox.h
  libkissfft-dev:kissfft/kissfft.hh libcli11-dev:CLI/CLI.hpp libstb-dev:stb/stb_image_write.h
  libgtest-dev:gtest/gtest.h libgmock-dev:gmock/gmock.h libbenchmark-dev:benchmark/benchmark.h
)
if [[ $1 == develop ]]; then
  needs+=(ccache:ccache python3-dev:python3 python3-venv:python3)
  if (($# > 1)); then needs+=("clang-format-$2:clang-format" "clang-tidy-$2:clang-tidy"); fi
elif [[ $1 == also ]]; then
  for package in "${@:2}"; do needs+=("$package:"); done
fi

is_present() {
  case $1 in
    "") ;; # What uses it says so if it is absent.
    */*) echo "#include <$1>" | c++ -std=c++20 -x c++ -E - >/dev/null 2>&1 ;;
    *) command -v "$1" >/dev/null ;;
  esac
}

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

missing=()
if ! command -v apt-get >/dev/null; then
  for need in "${needs[@]}"; do is_present "${need#*:}" || missing+=("${need%%:*}"); done
  ((${#missing[@]} == 0)) && exit 0
  echo "Please install this system's equivalents of these Debian packages: ${missing[*]}" >&2
  exit 1
fi

is_offered() { apt-cache show "$1" >/dev/null 2>&1; }

for need in "${needs[@]}"; do
  package=${need%%:*}
  is_installed "$package" && continue
  # Without package lists nothing is offered, so ask about one that always is.
  if [[ $package == clang-* ]] && is_installed "${package%-*}" && is_offered hello &&
    ! is_offered "$package"; then
    continue
  fi
  missing+=("$package")
done
((${#missing[@]} == 0)) && exit 0

as_root=()
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "Please run as root: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  as_root=(sudo)
fi
apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
echo "Installing ${missing[*]}"
"${apt[@]}" update || echo "Going on with the package lists at hand" >&2
# A release without the pinned LLVM gets its own, whose verdicts may differ a little.
for i in "${!missing[@]}"; do
  if [[ ${missing[i]} == clang-* ]] && ! is_offered "${missing[i]}"; then
    missing[i]=${missing[i]%-*}
  fi
done
"${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >/dev/null
