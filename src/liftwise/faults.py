"""Any error as one message for a user."""

from liftwise.definitions.errors import DefinitionError
from liftwise.warehouse.errors import DataError


class NotStored(UserWarning):
    """A readout was computed, but the store did not take it."""


def explained(error: Exception) -> str:
    if isinstance(error, DefinitionError | DataError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}."
    return f"A fault in liftwise ({type(error).__name__}: {error}). Set LIFTWISE_DEBUG=1 to see where."
