"""The errors that users are meant to read. Anything else that escapes is a bug."""


class EarlyEvalError(Exception):
    """Ends a command with exit code 2 and this one message."""


class InputError(EarlyEvalError):
    """A file or value cannot be used. The message names it and says why."""


class SetupError(EarlyEvalError):
    """A host or the ledger cannot be used, found before any run was paid for."""
