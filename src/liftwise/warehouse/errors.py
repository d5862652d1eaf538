class DataError(Exception):
    """The warehouse, or what it holds, stops the analysis. The message names the cause and the fix."""


class QueryError(DataError):
    """The warehouse refused one statement; another may still work."""


class NoUnits(DataError):
    """The assignment has no rows in the dates read."""
