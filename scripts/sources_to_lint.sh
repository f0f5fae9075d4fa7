#!/bin/sh
# Prints the sources that clang-tidy is to check: all of them, or, given a commit, those whose text
# differs from that one's, and one that includes each such header.
set -eu
cd "$(dirname "$0")/.."

folders="src|tools|python|tests|examples|benchmarks${ONNXRUNTIME_ROOT:+|plugins/onnxruntime}"
sources() { grep -E "^($folders)/.*\.(c|cpp)\$" || true; }
# These are built by projects of their own.
built() { grep -vE '^(examples/plugin|tests/installed)/' || true; }

if [ $# = 0 ] || ! git cat-file -e "$1" 2>/dev/null; then
  git ls-files --cached --others --exclude-standard | sources | built
  exit
fi

changed=$(git diff --name-only --find-renames=100% --diff-filter=AM "$1"
  git ls-files --others --exclude-standard)
for file in $changed; do
  case $file in
    *.h) ls "${file%.h}.cpp" 2>/dev/null ||
      git grep -l "include.*[\"</]$(basename "$file")" -- '*.cpp' | head -n 1 ;;
    *) echo "$file" ;;
  esac
done | sources | built | sort -u
