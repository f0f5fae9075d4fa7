"""Where the execution provider for onnxruntime is."""

from pathlib import Path

from ._core import ErrorKind
from ._error import Error


def onnxruntime_provider() -> str:
    """The path to give onnxruntime's register_execution_provider_library."""
    path = Path(__file__).with_name("libbraze_onnxruntime.so")
    if not path.exists():
        raise Error(
            "Braze was built without its provider; install it again with ONNXRUNTIME_ROOT set to "
            "a folder that has the headers of onnxruntime 1.24 or later",
            ErrorKind.unavailable,
        )
    return str(path)
