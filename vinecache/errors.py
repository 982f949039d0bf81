"""The one exception family. Each message is a single line that names the thing and the cause."""


class VinecacheError(Exception):
    """Something that the user can act on."""


class ChangedError(VinecacheError):
    """The bytes are no longer those that were named. Naming them again may help."""


class TransientError(VinecacheError):
    """The same request may succeed later."""


def one_line(error: BaseException) -> str:
    """The error as users should read it."""
    text = str(error)
    if isinstance(error, OSError) and error.strerror:
        subject = error.filename
        if isinstance(subject, bytes):
            subject = subject.decode(errors="backslashreplace")
        text = f"{subject}: {error.strerror}" if subject else error.strerror
    return text.replace("\n", "\\n")
