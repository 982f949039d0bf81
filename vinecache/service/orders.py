"""What a task asks of its worker's guard, and what the manager hears back."""

import contextlib
import os
from typing import BinaryIO, NamedTuple

from vinecache.naming.algorithms import new_hasher

NOTES = ".vinecache-notes"  # In the sandbox. It can bring the orders, and takes fingerprints back.
STDOUT = ".taskvine.stdout"  # A failed check replaces it with the report, and the entries at fault.
CALLS, RESULTS = ".vinecache-calls", ".vinecache-results"  # FIFOs in a library's sandbox.
COPIES = "temp/vinecache-copies"  # In the workspace: those of linked trees, by sandbox.
REPORT = "vinecache: shared inputs were changed on the worker:"
EXIT_SPOILED = 199
FINGERPRINT = "xxh128"
_CHUNK = 1 << 18


class Fingerprint(NamedTuple):
    digest: str
    executable: bool
    cksum: int  # As the POSIX tool gives it, for stock workers.

    @classmethod
    def of(cls, stream: BinaryIO, executable: bool) -> "Fingerprint":
        from fastcrc.crc32 import cksum

        hasher, crc, size = new_hasher(FINGERPRINT), cksum(b""), 0
        while chunk := stream.read(_CHUNK):
            hasher.update(chunk)
            crc, size = cksum(chunk, crc), size + len(chunk)
        length = size.to_bytes((size.bit_length() + 7) // 8, "little")
        return cls(hasher.hexdigest(), executable, cksum(length, crc))

    def __str__(self) -> str:
        return f"{self.digest}-{self.executable:d}-{self.cksum}"

    @classmethod
    def parse(cls, text: str) -> "Fingerprint":
        digest, executable, cksum = text.split("-")
        return cls(digest, executable == "1", int(cksum))


class Shared(NamedTuple):
    entry: str  # Its name in the worker's cache.
    linked: bool  # The task is given the cache's own path, so it can also change directories.
    fingerprint: Fingerprint | None  # Only a temp has one.

    def __str__(self) -> str:
        temp = f":{self.fingerprint}" if self.fingerprint else ""
        return f"{self.entry}:{self.linked:d}{temp}"


class Orders(NamedTuple):
    inputs: list[Shared]
    outputs: dict[str, bool]  # Those that could be links to an input, each with: is it a temp?
    # Scripts for a call, which has no shell of its own.
    copying: str = ""  # It makes private copies of inputs.
    packing: str = ""  # It packs directory outputs.

    def __str__(self) -> str:
        """Words that a shell leaves as they are. Only an input's has text before its colon."""
        outputs = [f":{_word(name)}:{temp:d}" for name, temp in self.outputs.items()]
        words = [*map(str, self.inputs), *outputs]
        if self.copying or self.packing:
            words.append(f"::{_word(self.copying)}:{_word(self.packing)}")
        return " ".join(words)

    @classmethod
    def parse(cls, text: str) -> "Orders":
        inputs, outputs, scripts = [], {}, []
        for word in text.split():
            entry, value, *rest = word.split(":")
            if entry:
                fingerprint = Fingerprint.parse(rest[0]) if rest else None
                inputs.append(Shared(entry, value == "1", fingerprint))
            elif value:
                outputs[_text(value)] = rest == ["1"]
            else:
                scripts = [_text(script) for script in rest]
        return cls(inputs, outputs, *scripts)


def note_of(temp: str, fingerprint: Fingerprint) -> str:
    return f"\n{_word(temp)}={fingerprint}\n"


def fingerprints_in(notes: list[str]) -> dict[str, Fingerprint]:
    """By the name of the output, from the words of the notes."""
    found = {}
    for word in notes:
        with contextlib.suppress(ValueError):
            name, fingerprint = word.split("=")
            found[_text(name)] = Fingerprint.parse(fingerprint)
    return found


def _word(name: str) -> str:
    return os.fsencode(name).hex()


def _text(word: str) -> str:
    return os.fsdecode(bytes.fromhex(word))
