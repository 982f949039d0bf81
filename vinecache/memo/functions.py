"""Fingerprints of functions, of their arguments, and of calls."""

from collections.abc import Iterable, Mapping, Sequence
from types import FunctionType

from vinecache.memo import by_value
from vinecache.memo.atoms import ATOMS, Atoms
from vinecache.memo.deferred import until_nothing_is_imported
from vinecache.memo.packages import PYTHON
from vinecache.memo.reach import Reach
from vinecache.memo.sharing import sharing
from vinecache.memo.sources import Source
from vinecache.memo.values import Encoder, Opaque, Replace
from vinecache.naming.algorithms import constructor
from vinecache.naming.documents import canonical
from vinecache.naming.names import Unnameable

_REMEMBERED = 256  # Each keeps its function, and so its closure, alive.


class Fingerprinter:
    """Its parts, such as "function helpers.clean", go into a task document's facts."""

    def __init__(self, algorithm: str = "blake3") -> None:
        self._algorithm = algorithm
        self._hasher = constructor(algorithm)
        self._atoms = Atoms(algorithm)
        self._reaches: dict[int, Reach] = {}
        self._registered: set[str] = set()  # As of those.
        self._sources: dict[str, Source] = {}

    def function(self, function: object) -> dict[str, str] | Unnameable:
        """Any callable, as it is now."""
        return self.call(function, (), {})

    @until_nothing_is_imported
    def anonymous(self, function: object) -> dict[str, str] | Unnameable:
        """Like `function`, but `sorted(parts.values())` identifies what the function does.

        The values depend neither on the function's name nor on the names of the user's modules.
        """
        try:
            return self._noted(Reach(function, self._algorithm, anonymous=True)).parts
        except Opaque as error:
            return Unnameable(str(error))

    @until_nothing_is_imported
    def call(
        self,
        function: object,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        replace: Replace | None = None,
    ) -> dict[str, str] | Unnameable:
        """The function's parts, and one for each argument.

        `replace` sees each object that is not plain data, and may return another to stand for it.
        """
        try:
            if type(function) is FunctionType:
                reach = self._reach(function)
                parts = {**reach.parts, "callable": reach.name}
                values = _bind(function, args, kwargs)
            else:
                reach, parts = None, {"python": PYTHON}
                values = [("callable", function), *_unbound(args, kwargs)]
            others = []
            for part, value in values:
                if type(value) in ATOMS:  # Making an encoder would cost more than this.
                    parts[part] = self._hasher(self._atoms.form(value)).hexdigest()
                else:
                    others.append((part, value))
            if others:
                self._add_values(parts, others, replace, reach)
        except Opaque as error:
            return Unnameable(str(error))
        return parts

    @until_nothing_is_imported
    def value(self, value: object, replace: Replace | None = None) -> str | Unnameable:
        """One digest for a value, with the functions and classes inside it."""
        parts: dict[str, str] = {}
        try:
            self._add_values(parts, [("value", value)], replace)
        except Opaque as error:
            return Unnameable(str(error))
        return self._digest(parts) if len(parts) > 1 else parts["value"]

    def meet_classes_in(self, value: object) -> None:
        """Before pickling what has no fingerprint, so that its classes keep theirs."""
        by_value.visit_all_in(value, self.value)

    def edited_source(self) -> str | None:
        """Says so if the file of a fingerprinted module is not what this process imported."""
        return next((s.complaint for s in self._sources.values() if s.edited()), None)

    def _add_values(
        self,
        parts: dict[str, str],
        values: Iterable[tuple[str, object]],
        replace: Replace | None,
        function: Reach | None = None,
    ) -> None:
        """A part for each value, those of the code inside it, and one for what they share."""
        reaches = {"callable": function} if function else {}
        repeats: dict[str, int] = {}

        def refer(used: object) -> str:  # Once for each distinct object.
            reach = self._reach(used)
            name = self._merge(reach, parts)
            if reach.identities:
                count = repeats[name] = repeats.get(name, 0) + 1
                name = name if count == 1 else f"{name} #{count}"
                reaches[name] = reach
            return name

        encoder = Encoder(self._algorithm, refer, replace, self._atoms)
        for part, value in values:
            parts[part] = encoder.digest(part, value)
        if len(reaches) > 1 and any(reach.reads_docstrings for reach in reaches.values()):
            texts = [reach.docstrings() for reach in reaches.values()]
            parts["docstrings of the arguments"] = encoder.digest("docstrings", texts)
        if shared := sharing(reaches, encoder.mutables):
            parts["sharing of objects"] = self._digest(shared)

    def _merge(self, reach: Reach, parts: dict[str, str]) -> str:
        """Add what an argument reaches to `parts`, unless a name there means something else."""
        if reach.parts.items() <= parts.items():
            return reach.name
        if any(parts.get(part, digest) != digest for part, digest in reach.parts.items()):
            return self._digest({**reach.parts, "callable": reach.name})
        parts.update(reach.parts)
        return reach.name

    def _reach(self, root: object) -> Reach:
        if (registered := by_value.registered()) != self._registered:
            self._registered, self._reaches = registered, {}
        reach = self._reaches.get(id(root))
        if reach is None or not reach.is_current():
            reach = self._noted(Reach(root, self._algorithm))
            for part, cls in reach.classes.items():
                if known_as := by_value.id_of(cls, self._class_digest):
                    reach.parts[part] = self._digest([reach.parts[part], known_as])
            if len(self._reaches) >= _REMEMBERED:
                self._reaches = {}
            self._reaches[id(root)] = reach
        return reach

    def _class_digest(self, cls: type) -> str:
        return self._digest(Reach(cls, self._algorithm).parts)

    def _noted(self, reach: Reach) -> Reach:
        self._sources = {**self._sources, **reach.sources}
        return reach

    def _digest(self, parts: object) -> str:
        return self._hasher(canonical("fingerprint 1", parts)).hexdigest()


def _bind(
    function: FunctionType, args: Sequence[object], kwargs: Mapping[str, object]
) -> list[tuple[str, object]]:
    """Arguments by parameter. A function sees the order only of the keywords that it collects."""
    code = function.__code__
    names = code.co_varnames
    given, bound = 0, []
    for value in args[: code.co_argcount]:  # A comprehension costs a call, which every hit pays.
        bound.append(("argument " + names[given], value))
        given += 1
    if kwargs:
        kwargs = dict(kwargs)
        first = max(given, code.co_posonlyargcount)
        for name in names[first : code.co_argcount + code.co_kwonlyargcount]:
            if name in kwargs:
                bound.append(("argument " + name, kwargs.pop(name)))
    return bound + _unbound(args[given:], kwargs) if kwargs or given < len(args) else bound


def _unbound(args: Sequence[object], kwargs: Mapping[str, object]) -> list[tuple[str, object]]:
    values = [("arguments", tuple(args)), ("keyword arguments", tuple(kwargs.items()))]
    return [(part, value) for part, value in values if value]
