"""Everything that a function, class or module reaches, as named parts with a digest each.

Parts refer to each other by name, so cycles need no care and an edit moves only its own part.
"""

import builtins
import importlib.util
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from vinecache.memo import by_value, deferred, dynamic, imported
from vinecache.memo.bytecode import CLASS_REMARKS, Chain, Import, nested_code, summarise
from vinecache.memo.changes import DEFINITIONS
from vinecache.memo.deferred import annotations_of, is_deferred
from vinecache.memo.effects import Setup
from vinecache.memo.packages import PYTHON, versions_of, versions_of_namespace
from vinecache.memo.probes import ABSENT, Probes
from vinecache.memo.sources import Source, source_of
from vinecache.memo.values import Encoder, Mutables, Opaque, is_found_in

_Visit = Callable[[str, Any], None]

_CODE = FunctionType, type, ModuleType
_HEAP_TYPE = 1 << 9
_READS_DOCSTRINGS = {"__doc__", "getdoc"}
# Filled in as a class is used or pickled, or derived from its other members.
_CLASS_INTERNALS = CLASS_REMARKS | {
    *("__dict__", "__module__", "__weakref__", "__slotnames__", "_abc_impl"),
    "__classdictcell__",
    *("_value2member_map_", "_hashable_values_", "_unhashable_values_map_"),
    *("__pydantic_core_schema__", "__pydantic_validator__", "__pydantic_serializer__"),
    "__pydantic_setattr_handlers__",
}
_ANNOTATIONS = {"__annotations__", "__annotations_cache__"}
# Watching their items is much quicker than hashing them again for each task.
_CLASS_TABLES = _ANNOTATIONS | {"__dataclass_fields__", "_member_map_"}
# Read once, as the class is made.
_CLASS_FIXTURES = {"__dataclass_fields__", "__dataclass_params__", "_member_names_"}
_MODULE_DUNDERS = {"__all__", "__getattr__", "__version__", "__annotate__"}


class Reach:
    """If `anonymous`, parts refer to each other by number, and the digests alone say it all."""

    def __init__(self, root: object, algorithm: str, anonymous: bool = False) -> None:
        self.parts = {"python": PYTHON}
        self.sources: dict[str, Source] = {}
        self.identities: dict[Hashable, str] = {}  # Of the user's code, and of its variables.
        self.classes: dict[str, type] = {}  # The user's.
        self.mutables: Mutables = {}  # As of the last check.
        self._algorithm = algorithm
        self._root = root
        self._numbers: dict[str, str] | None = {} if anonymous else None
        self._names: dict[int, tuple[str, object]] = {}
        self._constants: dict[tuple[int, str], str] = {}
        self._digests: dict[str, str] = {}
        self._class_in_hand: str | None = None
        self._owner: str | None = None  # The class into which new parts are folded, if any.
        self._folded: dict[str, list[str]] = defaultdict(list)
        self._repeats: dict[str, int] = {}
        self._pending: deque[Callable[[], None]] = deque()
        self._docstrings: list[object] = []
        self.reads_docstrings = False
        self._probes = Probes()
        self._watch, self._watch_items = self._probes.watch, self._probes.watch_items
        self._volatile: list[tuple[str, object]] = []
        self._variables: list[imported.Variable] = []
        self._imports_own = not anonymous  # An anonymous function travels by value.

        self._encoder = Encoder(algorithm, self._refer, watch=self._watch_items)
        try:
            self.name = self._add("callable", root) if anonymous else self._refer(root)
            while self._pending:
                self._pending.popleft()()
            definitions = self._imports_own and imported.definitions_behind(self._variables)
        except Opaque:
            raise
        except (Exception, SystemExit) as error:  # From a __getattr__, or a lazy import.
            raise Opaque(f"{type(error).__name__} while reading what it reaches: {error}") from None
        self._owner = None
        if definitions:
            self._add(DEFINITIONS + self.name, tuple(definitions), may_change=False)
        if self.reads_docstrings:
            self._add("docstrings", self.docstrings())
        for part, machinery in self._folded.items():
            self.parts[part] = self._encoder.digest(part, (self.parts[part], *machinery))
        self.mutables = self._encoder.mutables
        del self._encoder, self._variables

    def is_current(self) -> bool:
        try:
            if not self._probes.still_hold():
                return False
            if not self._volatile:
                return True
            encoder = Encoder(self._algorithm, lambda known: self._names[id(known)][0])
            digest = encoder.digest
            if any(digest(part, value) != self._digests[part] for part, value in self._volatile):
                return False
            self.mutables = encoder.mutables  # Equal objects may have taken their places.
            return True
        except Exception:  # Something new is referred to, or a cell was emptied.
            return False

    def docstrings(self) -> tuple[object, ...]:
        return tuple(map(_texts, self._docstrings))

    def _reserve(self, part: str) -> str:
        """Lambdas, and the closures of one factory, have one name between them."""
        count = self._repeats[part] = self._repeats.get(part, 0) + 1
        return part if count == 1 else f"{part} #{count}"

    def _add(self, part: str, value: object, may_change: bool = True) -> str:
        token = self._token(part)
        if self._numbers is not None:
            value = token, value
        # What is not hashed again stays out of the numbering of mutable objects.
        encoder = self._encoder if may_change else Encoder(self._algorithm, self._refer)
        digest = self._digests[part] = encoder.digest(part, value, token)
        if self._owner:
            self._folded[self._owner] += token, digest
        else:
            self.parts[part] = digest
        if may_change and encoder.volatile:
            self._volatile.append((part, value))
        return token

    def _token(self, part: str) -> str:
        if self._numbers is None:
            return part
        return self._numbers.setdefault(part, str(len(self._numbers)))

    def _refer(self, thing: Any) -> str:
        if id(thing) not in self._names:
            self._names[id(thing)] = self._introduce(thing), thing
        return self._names[id(thing)][0]

    def _introduce(self, thing: Any) -> str:
        visit: _Visit
        if isinstance(thing, ModuleType):
            name, visit = f"module {thing.__name__}", self._module
            if self._is_installed(vars(thing)):
                return f"installed {name}"
        else:
            is_class = isinstance(thing, type)
            name = f"{'class' if is_class else 'function'} {thing.__module__}.{thing.__qualname__}"
            visit = self._class if is_class else self._function
            home = sys.modules.get(thing.__module__)
            if is_class and not thing.__flags__ & _HEAP_TYPE:  # Written in C: nothing to visit.
                self._is_installed(vars(home or builtins))
                return f"installed {name}"
            if (
                home
                and self._is_installed(vars(home))
                and (is_class or self._is_installed(thing.__globals__))
                and is_found_in(home, thing.__qualname__, thing)
            ):
                return f"installed {name}"
            if home:  # It is sent by name.
                self._variables.append((vars(home), thing.__qualname__.partition(".")[0]))
        part = self._reserve(name)
        self._pending.append(partial(self._visit, visit, part, thing, self._class_in_hand))
        return self.identities.setdefault(id(thing), self._token(part))

    def _visit(self, visit: _Visit, part: str, thing: Any, met_in: str | None) -> None:
        """Generated methods, such as a dataclass's, are folded into the part of their class."""
        generated = isinstance(thing, FunctionType) and (
            thing.__code__.co_filename == "<string>" or self._is_installed(thing.__globals__)
        )
        self._owner = met_in if generated else None
        self._class_in_hand = part if isinstance(thing, type) else self._owner
        visit(part, thing)

    def _is_installed(self, namespace: dict[str, Any]) -> bool:
        """Notes the package's version, or else the user's source file."""
        versions = versions_of_namespace(namespace)
        if versions is not None:
            self.parts.update(versions)
        if self._numbers is None and by_value.is_registered(name := str(namespace.get("__name__"))):
            self.parts[f"by-value registration of {name}"] = ""
            versions = None  # What the manager holds is sent, so it counts as the user's code does.
        if (
            versions is None
            and (source := source_of(namespace))
            and source.path not in self.sources
        ):
            self._watch(namespace.get, "__spec__")
            if self._watch(source.edited):
                raise Opaque(source.complaint)
            self.sources[source.path] = source
            if self._numbers is None:  # An anonymous function travels by value, with no import.
                self._count_setup(namespace)
        return versions is not None

    def _count_setup(self, namespace: dict[str, Any]) -> None:
        if (source := source_of(namespace)) and source.setup:
            part = f"setup of module {source.spec.name}"
            visit = partial(self._setup, source.setup)
            self._pending.append(partial(self._visit, visit, part, namespace, None))

    def _setup(self, setup: Setup, part: str, namespace: dict[str, Any]) -> None:
        summary = summarise(setup.code)
        uses = []
        for variable, chains in summary.globals.items():
            value = self._variable(namespace, variable)
            if variable in setup.subjects and not isinstance(value, _CODE):
                continue  # Such as os.environ: the rest of its state is this process's alone.
            if value is not ABSENT and not variable.startswith("__"):
                binding = id(namespace), variable
                place = f"constant {namespace['__name__']}.{variable}"
                uses += [self._follow(part, binding, place, value, chain) for chain in chains]
        self._add(part, (summary.form, *uses))

    def _function(self, part: str, function: FunctionType) -> None:
        name = part.removeprefix("function ")
        code = self._watch(getattr, function, "__code__")
        summary, namespace = summarise(code), function.__globals__
        attributes = dict(self._watch_items(vars(function)))
        cells = list(zip(code.co_freevars, function.__closure__ or (), strict=True))
        uses: list[object] = []
        if not self._is_installed(namespace):
            uses += self._own_uses(part, function)
        elif code.co_qualname == "singledispatch.<locals>.wrapper":  # The rest is its cache.
            attributes, cells = {"registry": attributes["registry"]}, []
        elif "repr_running" in code.co_freevars:  # The guard against recursion in __repr__.
            del cells[code.co_freevars.index("repr_running")]
        for variable, cell in cells:
            try:
                value = self._watch(getattr, cell, "cell_contents")
            except ValueError:
                raise Opaque(f"variable {variable} of {name} has no value yet") from None
            place = f"variable {variable} of {name}"
            binding = id(cell), ""
            if variable == "__classdict__":  # Annotations look there before the globals.
                value = tuple((key, self._watch(value.get, key)) for key in summary.globals)
                binding = id(cell), name
            uses.append(self.identities.setdefault(binding, self._token(place)))
            for chain in summary.locals.get(variable, [()]):
                uses.append(self._follow(part, binding, place, value, chain))
        defaults = self._watch(getattr, function, "__defaults__")
        keywords = self._watch(getattr, function, "__kwdefaults__")
        if defaults or keywords is not None:
            pairs = tuple(self._watch_items(keywords or {}))
            uses.append(self._add(f"defaults of {name}", (defaults, pairs)))
        if attributes:
            uses.append(self._add(f"attributes of {name}", tuple(attributes.items())))
        annotate = getattr(function, "__annotate__", None)
        if (evaluated := self._watch(annotations_of, function)) is None:
            uses.append(self._refer(annotate))
        elif annotations := self._watch_items(evaluated):
            uses.append(self._add(f"annotations of {name}", (*annotations, _spelling(annotate))))
        if parameters := getattr(function, "__type_params__", ()):
            uses.append(self._add(f"type parameters of {name}", parameters))
        self._docstrings += self._watch(getattr, function, "__doc__"), code
        self._watch(getattr, function, "__qualname__")
        self._watch(getattr, function, "__module__")
        if self._numbers is None or function is not self._root:
            uses.append(self._watch(getattr, function, "__name__"))
        self._add(part, (summary.form, *uses))

    def _own_uses(self, part: str, function: FunctionType) -> list[object]:
        """The globals that the user's function reads, and what it imports."""
        summary, namespace = summarise(function.__code__), function.__globals__
        dynamic.refuse_attributes(part, summary.attributes)
        if (source := source_of(namespace)) and not source.holds(function.__code__):
            raise Opaque(source.complaint)
        self.reads_docstrings |= bool(summary.attributes & _READS_DOCSTRINGS)
        uses: list[object] = []
        for variable, chains in summary.globals.items():
            try:
                value = self._variable(namespace, variable)
            except ImportError:  # A lazy import for type checkers alone is as good as none.
                if not is_deferred(function.__code__):
                    raise
                continue
            if value is ABSENT:
                value = self._watch(vars(builtins).get, variable, ABSENT)
                if value is globals:
                    uses.append(self._namespace(namespace))
                if value is ABSENT or dynamic.is_plain_builtin(value, variable):
                    continue
            place = f"constant {namespace.get('__name__')}.{variable}"
            for chain in chains:
                found = self._follow(part, (id(namespace), variable), place, value, chain)
                uses.append((variable, found))
        for statement in summary.imports:
            chains = summary.locals.get(statement.variable or "", [()])
            uses += self._import(part, statement, chains, namespace)
        return uses

    def _variable(self, namespace: dict[str, Any], name: str) -> Any:
        deferred.resolve(namespace, name)
        self._variables.append((namespace, name))
        return self._watch(namespace.get, name, ABSENT)

    def _follow(
        self, user: str, binding: tuple[int, str], place: str, value: Any, chain: Chain
    ) -> str:
        """The part for what `chain` reads from a variable: of a module, only that attribute."""
        for position, attribute in enumerate(chain):
            if not isinstance(value, ModuleType) or attribute == "__dict__":
                break
            module = value
            if self._is_installed(vars(module)):
                dynamic.refuse_member(user, module.__name__, attribute)
                deferred.load_submodules(module, chain[position:])  # cloudpickle looks for them.
                self.reads_docstrings |= attribute in _READS_DOCSTRINGS
                break
            binding, place = (
                (id(vars(module)), attribute),
                f"constant {module.__name__}.{attribute}",
            )
            self._variables.append((vars(module), attribute))
            value = self._watch(getattr, module, attribute, ABSENT)
            if value is ABSENT:
                return "nothing"
        dynamic.refuse_value(user, value)
        if isinstance(value, _CODE):
            self.reads_docstrings |= value.__name__ in _READS_DOCSTRINGS
            return self._refer(value)
        if binding not in self._constants:
            self._constants[binding] = self._add(self._reserve(place), value)
            self.identities[binding] = self._constants[binding]
        return self._constants[binding]

    def _import(
        self, user: str, statement: Import, chains: list[Chain], namespace: dict[str, Any]
    ) -> list[str]:
        """An installed package is only located. The user's own module is imported."""
        top = statement.module.partition(".")[0]
        try:
            if not statement.level and top not in sys.modules and top not in dynamic.MEANS:
                spec = importlib.util.find_spec(top)
                if spec and spec.origin:
                    versions = versions_of(top, spec.origin if spec.has_location else None)
                    if versions is not None:
                        self.parts.update(versions)
                        return []
            loaded = None if statement.level or top in dynamic.MEANS else sys.modules.get(top)
            if loaded and self._is_installed(vars(loaded)):
                return []
            module = __import__(statement.module, namespace, {}, *statement[2:0:-1])
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            raise Opaque(f"{user} imports {statement.module}, which fails here: {cause}") from None
        self._watch(sys.modules.get, module.__name__)
        if self._numbers is not None and not self._is_installed(vars(module)):
            self._count_setup(vars(module))
            self._imports_own = True
        return [self._follow(user, (0, ""), "", module, statement.path + c) for c in chains]

    def _class(self, part: str, cls: type) -> None:
        name = part.removeprefix("class ")
        self.classes[part] = cls
        members: list[tuple[str, object]] = []
        methods: list[tuple[str, object]] = []
        # Both are made on first use, and then appear among its members.
        self._docstrings.append(cls.__doc__)
        unevaluated = vars(cls).get("__annotate_func__") and annotations_of(cls) is None
        for key, value in self._watch_items(vars(cls)):
            if key in _CLASS_TABLES and isinstance(value, dict):
                value = tuple(self._watch_items(value))
            if key in _CLASS_INTERNALS or (key in _ANNOTATIONS and not value):
                continue
            if key == "__annotate_func__" and not unevaluated:
                members += [(key, _spelling(value))] if value else []
                continue
            if isinstance(value, FunctionType | staticmethod | classmethod | property):
                methods.append((key, value))
            else:
                constant = self._reserve(f"constant {name}.{key}")
                self._owner = part if key.startswith("_") and key.endswith("_") else None
                members.append((key, self._add(constant, value, key not in _CLASS_FIXTURES)))
        self._owner = None
        bases = self._watch(getattr, cls, "__bases__")
        self._watch(getattr, cls, "__qualname__")
        own_name = self._watch(getattr, cls, "__name__")
        self._add(part, (type(cls), own_name, bases, tuple(members), tuple(sorted(methods))))

    def _module(self, part: str, module: ModuleType) -> None:
        """The user's module, used as a whole: any of its names may be read."""
        deferred.load_submodules(module)
        self._add(part, (type(module), self._namespace(vars(module))))

    def _namespace(self, namespace: dict[str, Any]) -> tuple[object, ...]:
        module = namespace.get("__name__")
        uses = []
        deferred.resolve(namespace, *namespace)
        self._docstrings.append(namespace.get("__doc__"))
        for key, value in sorted(self._watch_items(namespace)):
            is_annotations = key == "__annotations__" and value and "__annotate__" not in namespace
            if key in _MODULE_DUNDERS or is_annotations or not key.startswith("__"):
                binding, place = (id(namespace), key), f"constant {module}.{key}"
                self._variables.append((namespace, key))
                uses.append((key, self._follow(f"module {module}", binding, place, value, ())))
        return tuple(uses)


def _spelling(annotate: object) -> bytes:
    """Annotations can also be asked for as they were written."""
    return summarise(annotate.__code__).form if isinstance(annotate, FunctionType) else b""


def _texts(source: object) -> object:
    """Of code, all of its strings: the docstrings of what it defines are among them."""
    if not isinstance(source, CodeType):
        return source if isinstance(source, str) else None
    return tuple(c for code in nested_code(source) for c in code.co_consts if isinstance(c, str))
