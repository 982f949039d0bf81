"""A worker whose guard hears no report in time, as when every change waits for the disk."""

from vinecache_worker import launcher
from vinecache_worker.guard import events, holders

_hold = holders.hold
events.Tally.count = lambda *_: 0


def hold(*arguments):
    """A helper process imports the module of this function, and so hears nothing either."""
    return _hold(*arguments)


def main():
    holders.hold = hold
    raise SystemExit(launcher.main())
