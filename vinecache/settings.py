"""Where vinecache keeps things."""

import os
import stat

from vinecache.errors import VinecacheError

StrPath = str | os.PathLike[str]


def cache_dir(given: StrPath | None = None) -> str:
    """The folder of the manager's side and the CLI. It is not created here."""
    chosen = given or os.environ.get("VINECACHE_DIR")
    if not chosen:
        # The XDG rule, spelled out: importing platformdirs takes longer than naming most files.
        base = os.environ.get("XDG_CACHE_HOME", "")
        base = base if os.path.isabs(base) else os.path.expanduser("~/.cache")
        chosen = os.path.join(base, "vinecache")
    return os.path.abspath(chosen)


def node_dir() -> str:
    """The folder of a node's store: local disk, since homes are often network mounts."""
    chosen = os.environ.get("VINECACHE_NODE_DIR")
    if not chosen:
        import tempfile

        chosen = os.path.join(tempfile.gettempdir(), f"vinecache-{os.geteuid()}")
    return os.path.abspath(chosen)


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "no")


def forced() -> bool:
    """Whether work is to run again although its result is on record."""
    return _is_on("VINECACHE_FORCE")


def trusts_tasks() -> bool:
    """Whether a worker leaves out the guard's costly steps: copies, and each task's last look."""
    return _is_on("VINECACHE_TRUST_TASKS")


def is_shared(folder: str) -> bool:
    """Whether it is meant for all users, as /tmp is. To make it private would lock them out."""
    return os.path.isdir(folder) and bool(os.stat(folder).st_mode & stat.S_ISVTX)


def private_dir(path: str) -> str:
    """Create the folder for its owner alone. Refuse one that another user made for us."""
    os.makedirs(path, 0o700, exist_ok=True)
    if is_shared(path):
        raise VinecacheError(f"{path}: is shared by all users; choose a folder inside it")
    info = os.stat(path)
    if info.st_uid != os.geteuid() or os.lstat(path).st_uid not in (0, info.st_uid):
        raise VinecacheError(f"{path}: belongs to another user; choose a folder of your own")
    if info.st_mode & 0o077:
        os.chmod(path, 0o700)
    return path
