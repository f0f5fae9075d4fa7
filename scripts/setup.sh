#!/bin/sh
# Installs whichever packages of packages.txt are missing, for the purposes given as arguments.
set -euf

oldest_llvm=16
tested_llvm=19
list="$(dirname "$0")/packages.txt"
purposes="${*:-build}"

say() { echo "setup: $*" >&2; }

installed() { dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null | grep -qx installed; }

available() { apt-cache show "$1" 2>/dev/null | grep -q .; }

# Of the package names on standard input, the library of the tested LLVM, or else of the newest.
choose_llvm() {
  sed -n -E 's/^libllvm([0-9]+)(t64)?$/\1 &/p' |
    awk -v oldest=$oldest_llvm -v tested=$tested_llvm \
      '$1 >= oldest { print ($1 == tested), $1, $2 }' |
    sort -k1,1n -k2,2n | tail -n 1 | cut -d ' ' -f 3
}

# The packages that are wanted and not installed, given the name of LLVM's library.
missing() {
  version=$(echo "$1" | sed -E 's/libllvm([0-9]+).*/\1/')
  for purpose in $purposes; do
    for package in $(sed -n "s/@LIBLLVM@/$1/; s/@LLVM@/$version/; s/^$purpose  *//p" "$list"); do
      name=${package%\?}
      if ! installed "$name" && { [ "$name" = "$package" ] || available "$name"; }; then
        printf '%s ' "$name"
      fi
    done
  done
}

as_root() {
  if [ "$(id -u)" = 0 ]; then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    say "this needs root, and there is no sudo. As root, run: $0 $purposes"
    exit 1
  fi
}

if ! command -v dpkg-query >/dev/null; then
  say "this is not Debian or Ubuntu; going on as if the packages of $list were installed"
  exit 0
fi

llvm=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p' | choose_llvm)
packages=$(missing "${llvm:-libllvm$tested_llvm}")
if [ -z "$packages" ]; then
  exit 0
fi

say "some packages are missing: $packages"
as_root apt-get update -qq || say "going on with the lists of packages that could be read"

llvm=${llvm:-$(apt-cache pkgnames libllvm | choose_llvm)}
if [ -z "$llvm" ]; then
  say "this distribution has no LLVM $oldest_llvm or newer. Add the repository at" \
    "https://apt.llvm.org, then try again."
  exit 1
fi

packages=$(missing "$llvm")
say "installing $packages"
# shellcheck disable=SC2086
as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages
