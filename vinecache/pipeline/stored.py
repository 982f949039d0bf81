"""From a record to its bytes."""

from collections.abc import Mapping

from vinecache.errors import ChangedError
from vinecache.memo.outputs import write_new
from vinecache.memo.results import Output, Results
from vinecache.naming.names import Cachename
from vinecache.pipeline.model import OUTPUT
from vinecache.pipeline.records import Record
from vinecache.store.store import Missing


def stored_output(results: Results, record: Record) -> Output:
    result = results.lookup(record.key)
    output = result.outputs.get(OUTPUT) if result else None
    if output and str(output.name) == record.output:
        return output
    name = Cachename.parse(record.output)
    if not results.store.has(name):
        raise ChangedError(f"the result {name} has left the cache; run the pipeline again")
    return Output(name, 0, None)  # Only an inline output's size is ever read.


def copy_out(results: Results, wanted: Mapping[str, Record]) -> None:
    """To new paths that nobody else looks at yet, so they need not appear atomically."""
    outputs: dict[str, Output] = {}
    for path, record in wanted.items():
        if record.output not in outputs:
            outputs[record.output] = stored_output(results, record)
        name, _, data = outputs[record.output]
        if data is None:
            results.store.materialise(name, path, private=True)
        else:
            write_new(path, data, name.executable)


def copy_member(results: Results, name: Cachename, path: str) -> None:
    """A file of a tree that this run has looked up, and so has checked."""
    if results.store.folders.objects.place(name, path, private=True) is None:
        raise Missing(name)


def retire(results: Results, output: Output) -> None:
    """For a result that another replaces: readers of earlier runs still find it by name."""
    if output.data is not None:
        results.store.add_bytes(output.data, output.name.basis, output.name.executable)
