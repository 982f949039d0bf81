"""The manager's methods for libraries."""

import sys
import tempfile
from typing import Any

import ndcctools.taskvine as stock

from vinecache.taskvine import environments, libraries
from vinecache.taskvine.declaring import Declaring
from vinecache.taskvine.locking import locked
from vinecache.taskvine.rebinding import rebound
from vinecache.taskvine.retiring import retire
from vinecache.taskvine.task import LibraryTask, Task, adopt


class Serverless(Declaring):
    _library_folder: str | None = None

    @locked
    def install_library(self, task: LibraryTask) -> None:
        if not isinstance(task, stock.LibraryTask):
            raise TypeError(f"Given task is of type {type(task)}. Please provide a LibraryTask.")
        ours = adopt(task)
        name = ours._library_name("get_libray_provided")
        if name in self._dispatcher.libraries:
            self.remove_library(name)
        ours._plan.command = ours.command
        ours._manager_will_free = False  # TaskVine gets a copy.
        self._library_table[name] = ours
        self._dispatcher.libraries[name] = libraries.Library(name, ours)
        self._dispatcher.depot.count_users(ours._plan.inputs, 1)

    @locked
    def remove_library(self, name: str) -> None:
        del self._library_table[name]
        library = self._dispatcher.libraries.pop(name)
        retire(self._dispatcher, library)
        self._dispatcher.depot.count_users(library.plan.inputs, -1)

    def check_library_exists(self, library_name: str) -> bool:
        library = self._dispatcher.libraries.get(library_name)
        if library is None or library.deliveries is None:
            return library is not None
        return bool(super().check_library_exists(library_name))

    _generate_library = rebound(
        stock.Manager.create_library_from_functions, LibraryTask=LibraryTask
    )
    create_library_from_command = rebound(
        stock.Manager.create_library_from_command, LibraryTask=LibraryTask
    )
    create_library_from_serverized_files = rebound(
        stock.Manager.create_library_from_serverized_files, LibraryTask=LibraryTask
    )

    def create_library_from_functions(
        self, library_name: str, *functions: Any, **options: Any
    ) -> Task:
        facts, environment = None, options.get("poncho_env")
        if memoizer := self._dispatcher.memoizer:
            by_name = {function.__name__: function for function in functions}
            settings = sorted(pair for pair in options.items() if pair[0] != "poncho_env")
            facts = memoizer.keys.library_facts(by_name, settings)
        # In TaskVine's folder, functions that differ only in helpers or constants share a file.
        private = tempfile.mkdtemp(prefix="library-", dir=self._private)
        task = self._generate_in(private, library_name, *functions, **options | {"add_env": False})
        if options.get("add_env", True) and environment:
            tarball = environments.packed(environment, self.cache_directory)
            task.add_execution_context(self.declare_poncho(tarball, cache=True))
        elif options.get("add_env", True):  # TaskVine packs what it finds that the code imports.
            shared = environments.folder_for(sys.prefix, self.cache_directory)
            packed = self._generate_in(shared, library_name, *functions, **options)
            task.add_execution_context(packed._plan.inputs[0].file)
        if facts is not None:
            task._functions = facts
            if not environment:
                task._generated = len(task._plan.inputs)
        return task

    @locked
    def _generate_in(self, folder: str, *arguments: Any, **options: Any) -> Task:
        self._library_folder = folder
        try:
            task: Task = self._generate_library(*arguments, **options)
        finally:
            self._library_folder = None
        return task

    @property
    def cache_directory(self) -> str:
        return self._library_folder or str(super().cache_directory)
