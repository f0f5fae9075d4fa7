#!/bin/sh
# The `braze` that pip puts on the path. The command itself lies in the package, where it finds the
# wheel's LLVM and NVIDIA's packages. A script in Python would change which signals it ignores.

script=$(readlink -f "$0")
prefix=${script%/*/*}
for command in "$prefix"/lib*/python3*/*-packages/braze/braze "$prefix"/braze/braze; do
  if [ -x "$command" ]; then
    exec "$command" "$@"
  fi
done
echo "braze: the package is not installed under $prefix" >&2
exit 1
