"""All that one service knows, and the owner's commands that change it.

This is light to import: a service takes offers while it is still loading aiohttp.
"""

from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from vinecache.naming.channel import Channel
from vinecache.naming.names import Cachename
from vinecache.naming.tree import Tree
from vinecache.service.activity import Activity, Workflow
from vinecache.service.catalog import Catalog, Place
from vinecache.service.ledger import Ledger


class State:
    def __init__(self, token: str, ledger: Ledger) -> None:
        self.token = token
        self.ledger = ledger
        self.catalog = Catalog()
        self.activity = Activity()
        self.digests: dict[str, Cachename] = {}  # What url- and task- names produced.

    def obey(self, channel: Channel, **questions: Callable[..., object]) -> None:
        """Carry out a `Control`'s commands until it goes away."""
        questions |= {"flush": lambda: None, "withdraw": self.catalog.withdraw}
        commands: dict[str, Callable[..., None]] = {
            "offer": self._offer,
            "show": self._show,
        }
        with closing(channel), suppress(ConnectionError):
            while message := channel.receive():
                command, *arguments = message
                if command in questions:
                    channel.send(questions[command](*arguments))
                else:
                    commands[command](*arguments)

    def _offer(
        self, text: str, place: Any, fan_out: bool, contents: Any, origin: dict[str, Any] | None
    ) -> None:
        name = Cachename.parse(text)
        tree = contents and Tree(name, *contents)
        self.catalog.add(name, place and Place(*place), fan_out, tree, origin)

    def _show(self, workflow: Any, misses: list[tuple[str, str]]) -> None:
        self.activity.workflow = Workflow(*workflow)
        for label, reason in misses:
            self.activity.note_miss("task", label, reason)
