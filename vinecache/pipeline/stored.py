"""From a record to its bytes."""

from vinecache.errors import ChangedError
from vinecache.memo.results import Output, Results
from vinecache.pipeline.model import OUTPUT
from vinecache.pipeline.records import Record


def stored_output(results: Results, record: Record) -> Output:
    result = results.lookup(record.key)
    output = result.outputs.get(OUTPUT) if result else None
    if output is None or str(output.name) != record.output:
        raise ChangedError(f"the result {record.output} has left the cache; run the pipeline again")
    return output
