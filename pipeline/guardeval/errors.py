"""The errors that users are meant to see."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

_PLACES = "--run, --output or GUARDEVAL_CACHE"
_DISK_FIXES: dict[int | None, str] = {
    errno.ENOSPC: "free some space",
    errno.EDQUOT: "free some space",
    errno.EROFS: f"choose a writable place with {_PLACES}",
    errno.EACCES: f"fix its permissions, or choose another place with {_PLACES}",
}


class GuardevalError(Exception):
    """A failure that the user can act on. Its message names the cause and the fix."""


class BadCheckpointError(GuardevalError):
    """A checkpoint's files are damaged or incomplete. The other models of a sweep still run."""


def describe_os_error(error: OSError) -> str:
    place = f" ({error.filename})" if error.filename else ""
    fix = _DISK_FIXES.get(error.errno, "fix that")
    return f"{error.strerror}{place}: {fix}, then run the same command again."


@contextmanager
def disk_errors_as_guardeval_errors() -> Iterator[None]:
    """Decorate a function of the Python API, so that a full or read-only disk is a GuardevalError.

    Any other OSError is left as it is, since it may come from the user's own model.
    """
    try:
        yield
    except OSError as error:
        if error.errno not in _DISK_FIXES:
            raise
        raise GuardevalError(describe_os_error(error)) from error
