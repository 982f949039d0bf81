"""The Python API."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from vinecache import settings
from vinecache.errors import VinecacheError, one_line
from vinecache.naming.namer import Namer
from vinecache.pipeline import model
from vinecache.pipeline.fingerprints import fingerprints
from vinecache.pipeline.hashes import ALGORITHM, Identities, digest, resolve
from vinecache.pipeline.jobs import Mount
from vinecache.pipeline.layout import Layout
from vinecache.pipeline.model import PipelineError, Resource, Step, unknown
from vinecache.pipeline.plan import Node, Plan
from vinecache.pipeline.reader import Run
from vinecache.pipeline.report import Report
from vinecache.pipeline.run import Options, run
from vinecache.pipeline.sources import Folder, Source
from vinecache.settings import StrPath

F = TypeVar("F", bound=Callable[..., object])


class Pipeline:
    """A DAG of steps over sources. Relative paths start at `root`. See docs/pipelines.md."""

    def __init__(
        self,
        name: str,
        root: StrPath = ".",
        *,
        results: StrPath = "results",
        structure: object = None,
        upstream: "Pipeline | None" = None,
        cache_dir: StrPath | None = None,
    ) -> None:
        if "/" in model.text("name", name) or name in (".", ".."):
            raise PipelineError(f"name: {name!r} cannot be the name of a file")
        self.name = name
        self.root = os.path.abspath(root)
        self.layout = Layout.of(self._absolute(results), self.root, name)
        if upstream and upstream.layout == self.layout:
            raise PipelineError(f"name: the upstream pipeline is also called {name!r}")
        self.structure = model.plain("structure", structure)
        self.upstream = upstream
        self.cache_dir: str = settings.cache_dir(
            cache_dir or (upstream.cache_dir if upstream else None)
        )
        self.sources: dict[str, Source] = {}
        self.resources: dict[str, Resource] = {}
        self.steps: dict[str, Step] = {}
        self.files: list[str] = []  # That it was loaded from.

    def source(
        self,
        name: str,
        path: StrPath | Source,
        *,
        pattern: str = "*",
        type: str = "files",
        identity: str | None = None,
    ) -> None:
        """A folder with one entity a file, or any `Source`."""
        key = f"sources.{self._new_name('sources', name)}"
        if isinstance(path, str | os.PathLike):
            folder = self._absolute(path)
            if identity is None:
                identity = f"{os.path.relpath(folder, self.root)}/{pattern}"
            excluded = [self.layout.results, self.cache_dir]
            path = Folder(folder, model.text(f"{key}.pattern", pattern), type, identity, excluded)
        for field in ("type", "identity"):
            model.text(f"{key}.{field}", getattr(path, field, None))
        self.sources[name] = path

    def resource(
        self,
        name: str,
        *,
        path: StrPath | None = None,
        value: object = None,
        variable: str | None = None,
        identity: str | None = None,
    ) -> None:
        """A file or folder, a value with an identity, or a variable of this process."""
        key = f"resources.{model.file_name('resources', name)}"
        if name in self.resources:
            raise PipelineError(f"{key}: is declared twice")
        if sum(given is not None for given in (path, value, variable)) > 1:
            raise PipelineError(f"{key}: give only one of path, value and variable")
        if path is not None:
            if identity is not None:
                raise PipelineError(f"{key}.identity: a path is identified by its content")
            if not isinstance(path, os.PathLike):
                model.text(f"{key}.path", path)
            self.resources[name] = Resource(path=self._absolute(path))
            return
        if variable is not None:
            value = os.environ.get(model.text(f"{key}.variable", variable))
            if value is None:
                raise PipelineError(f"{key}.variable: ${variable} is not set")
            identity = identity or digest("variable 1", value)
        if identity is None:
            raise PipelineError(f"{key}: has no identity; give it one, or a path")
        model.text(f"{key}.identity", identity)
        self.resources[name] = Resource(None, identity if value is None else value, identity)

    def step(self, name: str, task: str | Callable[..., object], **options: Any) -> None:
        """A shell command or a function. The options are the other fields of `Step`."""
        self._new_name("steps", name)
        for option in options:
            if option not in Step._fields[1:]:
                raise unknown(f"steps.{name}.{option}", "key", option, Step._fields[1:])
        self.steps[name] = model.checked_step(name, Step(task, **options))

    def function(self, **options: Any) -> Callable[[F], F]:
        """A decorator for `step`. The step takes the function's name."""

        def declare(function: F) -> F:
            self.step(function.__name__, function, **options)
            return function

        return declare

    def hashes(self) -> dict[str, str]:
        """Step -> hash. It reads resources that are paths, and no source."""
        with contextlib.closing(Namer(self.cache_dir, ALGORITHM)) as namer:
            return self.plan(namer).hashes

    def run(
        self,
        *,
        port: int | None = None,
        jobs: int | None = None,
        force: Iterable[str] = (),
        dry_run: bool = False,
    ) -> Report:
        """Bring every result up to date. Failed entities are in the report, and raise nothing."""
        forced = frozenset([force] if isinstance(force, str) else force)
        for name in forced - self.steps.keys():
            raise unknown("force", "step", name, self.steps)
        if settings.forced():
            forced = frozenset(self.steps)
        if jobs is not None and jobs < 1:
            raise PipelineError("jobs: must be at least 1")
        title = self.files[0] if self.files else f"pipeline {self.name}"
        options = Options(port, jobs, forced, dry_run, title)
        return run(self.plan, self.layout, self.cache_dir, options)

    def last_run(self) -> Run:
        """The run that was last published, by any process."""
        return Run(self.layout.ledger, self.cache_dir)

    def phases(self) -> Iterator["Pipeline"]:
        """Itself and all that is upstream."""
        yield self
        if self.upstream:
            yield from self.upstream.phases()

    def plan(self, namer: Namer) -> Plan:
        try:
            return self._plan(namer)
        except PipelineError as error:
            if not self.files:
                raise
            raise PipelineError(f"{self.files[0]}: {error}") from None

    def _plan(self, namer: Namer) -> Plan:
        earlier = self.upstream.plan(namer) if self.upstream else Plan({}, {}, {})
        self._check_overlap()
        used = {resource for step in self.steps.values() for resource in step.resources}
        mounts = {
            name: _mount(name, resource.path, namer)
            for name, resource in self.resources.items()
            if resource.path and name in used
        }
        functions = fingerprints(self.steps)
        identities = Identities(
            {name: (source.type, source.identity) for name, source in self.sources.items()},
            {n: mounts[n].name if n in mounts else r.identity for n, r in self.resources.items()},
            {name: parts for name, (parts, _) in functions.items()},
        )
        resolved = resolve(self.steps, identities, self.structure, earlier.resolved)
        nodes = {name: node._replace(upstream=True) for name, node in earlier.nodes.items()}
        for name in resolved:
            if step := self.steps.get(name):
                own = {r: mounts[r] for r in step.resources if r in mounts}
                arguments = self._arguments(step)
                nodes[name] = Node(name, step, resolved[name], arguments, own, *functions[name])
        return Plan(earlier.sources | self.sources, nodes, resolved)

    def _arguments(self, step: Step) -> dict[str, Any]:
        arguments = {**step.config, **step.operational}
        for name in step.resources:
            _, value, identity = self.resources[name]
            if identity:
                if isinstance(step.task, str):
                    value = model.plain(f"resources.{name}.value", value)
                    model.check_variable(f"resources.{name}", name, value)
                arguments[name] = value
        if "structure" in step.uses:
            arguments["structure"] = self.structure
        return arguments

    def _check_overlap(self) -> None:
        inputs = {f"sources.{n}": s.path for n, s in self.sources.items() if isinstance(s, Folder)}
        inputs |= {f"resources.{n}": r.path for n, r in self.resources.items() if r.path}
        results = os.path.realpath(self.layout.results)
        for key, path in inputs.items():
            top = os.path.relpath(os.path.realpath(path), results).partition("/")[0]
            if top == "." or top in self.steps:
                raise PipelineError(f"{key}.path: this pipeline's results go there")

    def _absolute(self, path: StrPath) -> str:
        return os.path.abspath(os.path.join(self.root, os.path.expanduser(path)))

    def _new_name(self, section: str, name: str) -> str:
        model.file_name(section, name)
        if any(name in phase.sources or name in phase.steps for phase in self.phases()):
            raise PipelineError(f"{section}.{name}: a source or step of that name exists")
        return name


def _mount(name: str, path: str, namer: Namer) -> Mount:
    try:
        return Mount(path, str(namer.path(path)))
    except (OSError, VinecacheError) as error:
        raise PipelineError(f"resources.{name}.path: {one_line(error)}") from None
