"""From a record to its bytes."""

from vinecache.errors import ChangedError
from vinecache.memo.results import Output, Results
from vinecache.naming.names import Cachename
from vinecache.pipeline.model import OUTPUT
from vinecache.pipeline.records import Record


def stored_output(results: Results, record: Record) -> Output:
    result = results.lookup(record.key)
    output = result.outputs.get(OUTPUT) if result else None
    if output and str(output.name) == record.output:
        return output
    name = Cachename.parse(record.output)
    if not results.store.has(name):
        raise ChangedError(f"the result {name} has left the cache; run the pipeline again")
    return Output(name, 0, None)  # Only an inline output's size is ever read.


def retire(results: Results, output: Output) -> None:
    """For a result that another replaces: readers of earlier runs still find it by name."""
    if output.data is not None:
        results.store.add_bytes(output.data, output.name.basis, output.name.executable)
