from ._core import ErrorKind


class Error(Exception):
    """All that Braze raises. The message names the operation and the values at fault."""

    __module__ = "braze"

    def __init__(self, message: str, kind: ErrorKind = ErrorKind.invalid_argument) -> None:
        super().__init__(message)
        self.kind = kind


class ExportError(Error, BufferError):
    """DLPack's consumers expect a BufferError from a tensor that cannot be shared."""
