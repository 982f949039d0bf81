"""What a task asks of its worker's guard, and what the manager hears back."""

import os
from typing import NamedTuple

NOTES = ".vinecache-notes"  # In the sandbox. It can bring the orders, and takes fingerprints back.
STDOUT = ".taskvine.stdout"  # A failed check replaces it with the report, and the entries at fault.
REPORT = "vinecache: shared inputs were changed on the worker:"
EXIT_SPOILED = 199
FINGERPRINT = "xxh128"


class Shared(NamedTuple):
    entry: str  # Its name in the worker's cache.
    linked: bool  # The task is given the cache's own path, so it can also change directories.
    fingerprint: str | None  # Only a temp has one. It is empty if none could be taken.

    def __str__(self) -> str:
        temp = "" if self.fingerprint is None else f":{self.fingerprint}"
        return f"{self.entry}:{self.linked:d}{temp}"


class Orders(NamedTuple):
    inputs: list[Shared]
    outputs: dict[str, bool]  # Those that could be links to an input, each with: is it a temp?
    packing: str = ""  # For a call, which has no shell: the script that packs directory outputs.

    def __str__(self) -> str:
        """Words that a shell leaves as they are. Only an input's has text before its colon."""
        outputs = [f":{_word(name)}:{temp:d}" for name, temp in self.outputs.items()]
        packing = [f"::{_word(self.packing)}"] if self.packing else []
        return " ".join([*map(str, self.inputs), *outputs, *packing])

    @classmethod
    def parse(cls, text: str) -> "Orders":
        inputs, outputs, packing = [], {}, ""
        for word in text.split():
            entry, value, *rest = word.split(":")
            if entry:
                inputs.append(Shared(entry, value == "1", rest[0] if rest else None))
            elif value:
                outputs[_text(value)] = rest == ["1"]
            else:
                packing = _text("".join(rest))
        return cls(inputs, outputs, packing)


def note_of(temp: str, fingerprint: str) -> str:
    return f"\n{_word(temp)}={fingerprint}\n"


def fingerprints_in(notes: list[str]) -> dict[str, str]:
    """By the name of the output, from the words of the notes."""
    pairs = (word.split("=") for word in notes if "=" in word)
    return {_text(name): fingerprint for name, fingerprint in pairs}


def _word(name: str) -> str:
    return os.fsencode(name).hex()


def _text(word: str) -> str:
    return os.fsdecode(bytes.fromhex(word))
