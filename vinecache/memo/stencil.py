"""Keys for the many calls of one function, whose documents differ only in the arguments."""

import os

from vinecache.naming.algorithms import constructor
from vinecache.naming.documents import TaskDocument, canonical

_ARGUMENTS = "argument ", "arguments", "keyword arguments"


class Stencil:
    """The byte form of a document with only a command, one output and facts, with blanks in it."""

    def __init__(self, algorithm: str, command: str, output: str, facts: dict[str, str]) -> None:
        self._hasher = constructor(algorithm)
        digits = len(self._hasher().hexdigest())
        self._blanks = {
            part: os.urandom(digits // 2).hex()
            for part, value in facts.items()
            if part.startswith(_ARGUMENTS) and len(value) == digits
        }
        self._facts = facts | self._blanks
        form = canonical("task 1", TaskDocument(command, outputs=[output], facts=self._facts))
        self._form = form.decode("latin-1").replace("%", "%%")
        for part, blank in self._blanks.items():
            self._form = self._form.replace(blank, f"%({part})s")

    def key(self, facts: dict[str, str]) -> str | None:
        """None if more than the arguments' digests differ."""
        if len(facts) != len(self._facts) or facts | self._blanks != self._facts:
            return None
        return self._hasher((self._form % facts).encode("latin-1")).hexdigest()
