#!/bin/sh
# Tries the wheel of `make wheel` in a bare Debian root, which has no compiler and no LLVM, and
# checks that a build from git there names what it lacks. It needs root.
set -eu
cd "$(dirname "$0")/.."
scripts/setup.sh root

# Debian 13 is the first with Python 3.12 or later.
root=$PWD/build/bare-root
if [ ! -x "$root/usr/bin/git" ]; then
  debootstrap --variant=minbase --include=python3-venv,git,ca-certificates trixie "$root"
fi

# What reaches PyPI and Hugging Face from here does so from there.
for file in /etc/resolv.conf /etc/hosts /etc/pip.conf /etc/ssl/certs/ca-certificates.crt; do
  [ ! -f $file ] || cp $file "$root$file"
done

rm -rf "$root/try"
git clone --quiet --no-local . "$root/try/braze"
cp dist/braze-*.whl "$root/try"

chroot "$root" sh -ec '
  cd /try
  export BRAZE_CACHE_DIR=/try/cache
  python3 -m venv venv
  venv/bin/pip install --quiet braze-*.whl huggingface_hub "tokenizers<1"
  venv/bin/braze devices | grep libbraze_llvm
  venv/bin/python braze/examples/embed.py

  venv/bin/pip install --quiet "$(echo braze-*.whl)[cuda]"
  echo "braze graph 1 dim n input x: f32[n] output y = exp(x)" >exp.braze
  venv/bin/braze compile exp.braze --target sm_90 --output exp.brz

  venv/bin/pip uninstall --quiet --yes braze
  if venv/bin/pip install git+file:///try/braze >log 2>&1; then exit 1; fi
  grep -A 12 "Building wheel for braze .* did not run" log | grep "apt-get install g++ python3-dev"
'
