#!python
"""The `braze` that pip puts on the path.

The command itself lies in the package, where it finds the wheel's LLVM and NVIDIA's packages.
"""

import importlib.util
import os
import sys

# Importing the package would take longer than most commands.
package = importlib.util.find_spec("braze")
assert package is not None and package.origin is not None
command = os.path.join(os.path.dirname(package.origin), "braze")
os.execv(command, [command, *sys.argv[1:]])
