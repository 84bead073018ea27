"""Any exception as a problem document."""

import errno
import sqlite3

import sqlalchemy.exc

from filbert.api.schemas import Problem
from filbert.core.errors import FilbertError, LimitError, ServiceError


def problem_of(error: BaseException) -> Problem:
    """What is unexpected says nothing of its cause, which belongs in the log."""
    cause = error.orig if isinstance(error, sqlalchemy.exc.DBAPIError) else error.__context__
    if _is_full(error) or _is_full(cause):
        error = ServiceError("The service's disk is full. Delete jobs or data sets that are no longer needed.", 507)
    elif isinstance(error, sqlalchemy.exc.OperationalError):
        error = ServiceError("The service's database is not available.", 503)
    elif isinstance(error, MemoryError):
        error = LimitError("This needs more memory than the service has.")
    elif isinstance(error, RecursionError):
        error = LimitError("The request is nested too deeply.")
    elif not isinstance(error, FilbertError):
        error = ServiceError("The service failed. Its log has the cause.", 500)
    return Problem.of(error)


def _is_full(error: BaseException | None) -> bool:
    return (
        getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        or getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
        or getattr(error, "sqlstate", None) == "53100"  # PostgreSQL's disk_full
    )
