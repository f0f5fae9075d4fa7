import subprocess

import braze


def test_the_module_exports_only_its_entry_point():
    """Other frameworks in the process have their own copies of what it links."""
    command = ["nm", "--dynamic", "--defined-only", "--just-symbols", braze._core.__file__]
    assert subprocess.check_output(command, text=True).split() == ["PyInit__core"]
