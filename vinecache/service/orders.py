"""What a task asks of its worker's guard, and what the manager hears back."""

import os
from typing import NamedTuple

NOTES = ".vinecache-notes"  # In the sandbox. It can bring the orders, and takes fingerprints back.
REPORT = "vinecache: shared inputs were changed on the worker:"  # Their entries follow.
EXIT_SPOILED = 199
FINGERPRINT = "xxh128"


class Shared(NamedTuple):
    entry: str  # Its name in the worker's cache.
    linked: bool  # The task is given the cache's own path, so it can also change directories.
    fingerprint: str | None  # Only a temp has one. It is empty if a stock worker made the temp.

    def __str__(self) -> str:
        temp = "" if self.fingerprint is None else f":{self.fingerprint}"
        return f"{self.entry}:{self.linked:d}{temp}"


class Orders(NamedTuple):
    inputs: list[Shared]
    temps: list[str]  # Outputs to take fingerprints of.

    def __str__(self) -> str:
        """Words that a shell leaves as they are. An input's entry ends at the first colon."""
        return " ".join([*map(str, self.inputs), *(f":{_word(name)}" for name in self.temps)])

    @classmethod
    def parse(cls, text: str) -> "Orders":
        orders = cls([], [])
        for word in text.split():
            entry, value, *rest = word.split(":")
            if entry:
                orders.inputs.append(Shared(entry, value == "1", rest[0] if rest else None))
            else:
                orders.temps.append(os.fsdecode(bytes.fromhex(value)))
        return orders


def note_of(temp: str, fingerprint: str) -> str:
    return f"\n{_word(temp)}={fingerprint}\n"


def fingerprints_in(notes: list[str]) -> dict[str, str]:
    """By the name of the output, from the words of the notes."""
    pairs = (word.split("=") for word in notes if "=" in word)
    return {os.fsdecode(bytes.fromhex(name)): fingerprint for name, fingerprint in pairs}


def _word(name: str) -> str:
    return os.fsencode(name).hex()
