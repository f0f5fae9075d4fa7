"""Checks that each C++ file includes only what its layer may use.

The layers are declared in src/CMakeLists.txt; configuring writes them to layers.txt, one a line,
each followed by those it uses.
"""

import argparse
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

Layers = dict[str, set[str]]

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
SOURCE_SUFFIXES = {".h", ".c", ".cpp", ".cu", ".inc"}

# These are written as a user would write them.
CLIENT_FOLDERS = ("include", "python", "tools", "benchmarks", "examples")
# But the command publishes its files as the library does.
SHARED_WITH_TOOLS = Path("src/base/staged_file.h")
# The compiler never touches a device, so code for any target can be made anywhere.
DEVICE_FREE_LAYERS = {"loops", "codegen", "schedule", "fusion", "compiler"}
TARGET_HEADER = Path("src/device/target.h")
# The other public headers declare the classes that the api layers build from all below them.
BASIC_PUBLIC_HEADERS = {
    "compile_options.h",
    "dtype.h",
    "error.h",
    "explanation.h",
    "extents.h",
    "opencl_facts.h",
    "options.h",
    "ports.h",
}


def read_layers(path: Path) -> Layers:
    """Maps each layer to itself and all that it uses, directly or not."""
    layers: Layers = {}
    for line in path.read_text().splitlines():
        name, *used = line.split()
        layers[name] = {name}.union(*(layers[lower] for lower in used))
    return layers


def layer_of(file: Path, layers: Layers) -> str | None:
    return next((name for name in layers if file.is_relative_to(Path("src", name))), None)


def includes(root: Path, file: Path) -> Iterator[tuple[int, Path]]:
    """The line and the path of each of the project's own files that `file` includes."""
    for number, line in enumerate((root / file).read_text(encoding="utf-8").splitlines(), 1):
        if match := INCLUDE.match(line):
            for folder in (file.parent, Path("src"), Path("include")):
                header = Path(os.path.normpath(folder / match[1]))
                if (root / header).is_file():
                    yield number, header
                    break


def objection(layer: str | None, header: Path, layers: Layers) -> str | None:
    """Why a file of `layer`, or of a client if that is None, may not include `header`."""
    if layer is None:
        return "only public headers are allowed here" if header.is_relative_to("src") else None

    if header.is_relative_to("include"):
        allowed = layer.startswith("api/") or header.name in BASIC_PUBLIC_HEADERS
        allowed |= (layer, header.name) == ("drivers/plugin", "plugin.h")
        return None if allowed else "only the api layers may use this public header"

    owner = layer_of(header, layers)
    if owner not in layers[layer]:
        return f"{layer} does not use {owner or header.parent}"
    if owner == "device" and layer in DEVICE_FREE_LAYERS and header != TARGET_HEADER:
        return f"of the device layer, {layer} may use only {TARGET_HEADER.name}"
    return None


def violations(root: Path, layers: Layers) -> Iterator[str]:
    for folder in ("src", *CLIENT_FOLDERS):
        for path in sorted((root / folder).rglob("*")):
            if path.suffix not in SOURCE_SUFFIXES:
                continue

            file = path.relative_to(root)
            layer = layer_of(file, layers)
            if folder == "src" and layer is None:
                yield f"{file}: is in no layer of src/CMakeLists.txt"
                continue

            for number, header in includes(root, file):
                if (folder, header) == ("tools", SHARED_WITH_TOOLS):
                    continue
                if reason := objection(layer, header, layers):
                    yield f"{file}:{number}: includes {header}, but {reason}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="the source tree")
    parser.add_argument("layers", type=Path, help="layers.txt of a build folder")
    arguments = parser.parse_args()

    found = list(violations(arguments.root, read_layers(arguments.layers)))
    for violation in found:
        print(violation)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
