"""The errors that a user can cause. The command line prints them without a traceback."""

import sys

from fdstream._base.redaction import redact_error


class InputError(ValueError):
    """Rows or settings that cannot be used as they are. The message names the cause.

    It never holds the password of an address, and nor does the error that led to it.
    """

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        redact_error(self)
        redact_error(sys.exception())


class MissingColumnError(InputError):
    """The input lacks `column`."""

    # Pickle and Beam both make an error again from its message alone, hence the default.
    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


class FormatError(InputError):
    """Stored bytes that are truncated, damaged, foreign or from a newer release."""


class CalibrationWarning(UserWarning):
    """A run went through, but some of its rows or labels were not used as given."""
