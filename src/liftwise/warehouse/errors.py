from collections.abc import Iterator
from contextlib import contextmanager


class DataError(Exception):
    """The warehouse, or what it holds, stops the analysis. The message names the cause and the fix."""


class QueryError(DataError):
    """The warehouse refused one statement; another may still work."""


class NoUnits(DataError):
    """No unit has entered in the dates read."""


class Unavailable(DataError):
    """The warehouse cannot be reached, or ran out of time. No metric is to blame, so nothing else is tried."""


@contextmanager
def blamed(context: str) -> Iterator[None]:
    try:
        yield
    except Unavailable:
        raise
    except DataError as error:
        raise type(error)(f"{context}: {error}") from None
