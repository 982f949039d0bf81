"""One pass over a plan: read the sources, find what is stale, and account for every entity."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO

from vinecache.memo.results import Results
from vinecache.naming.namer import Namer
from vinecache.pipeline import ledger, reasons, sources
from vinecache.pipeline.ledger import Details, Ledger
from vinecache.pipeline.plan import Node, Plan
from vinecache.pipeline.records import (
    MISSING_DATA,
    ONCE,
    Record,
    State,
    Table,
    chunks,
    gather,
    obstacle,
    result_key,
    verdict,
)
from vinecache.pipeline.report import Counts, Note, Report
from vinecache.pipeline.work import Attempts, Performer, Stale


class Evaluation:
    def __init__(
        self,
        plan: Plan,
        namer: Namer,
        results: Results,
        previous: Ledger,
        forced: frozenset[str],
        attempts: Attempts,
    ) -> None:
        self.report = Report(plan.hashes, {}, [], [], [], [])
        self.tables: dict[str, Table] = {}
        self._plan = plan
        self._namer = namer
        self._results = results
        self._previous = previous
        self._forced = {plan.hashes[name] for name in forced}
        self._attempts = attempts

    def run(self, perform: Performer, stream: IO[bytes] | None) -> None:
        """`perform` gives every stale entity an outcome. The ledger goes to `stream`."""
        nodes = self._plan.needed()
        last_use = {p: node.resolved.depth for node in nodes for p in node.step.parents.values()}
        if stream:
            details = {
                node.name: Details(list(node.step.parents), reasons.describe(node))
                for node in nodes
                if not node.upstream
            }
            ledger.write_header(stream, self._plan.hashes, details)
        for depth, group in itertools.groupby(nodes, lambda node: node.resolved.depth):
            level = list(group)
            perform(itertools.chain.from_iterable(map(self._stale, level)), self.tables)
            for node in level:
                self._account(node)
                if stream and not node.upstream:
                    records = list(self.tables[node.name].records.values())
                    ledger.write_records(stream, node.name, records)
            for name in [name for name in self.tables if last_use.get(name, 0) <= depth]:
                del self.tables[name]
        for notes in (self.report.work, self.report.settled, self.report.blocked):
            notes.sort()
        depths = {node.name: node.resolved.depth for node in nodes}
        self.report.failures.sort(key=lambda note: (depths.get(note.step, -1), note))

    def _table(self, name: str) -> Table:
        if name not in self.tables:
            self.tables[name] = sources.read(name, self._plan.sources[name], self._namer)
            if self.tables[name].outage:
                self.report.failures.append(Note(name, ONCE, self.tables[name].outage))
        return self.tables[name]

    def _stale(self, node: Node) -> Iterator[Stale]:
        """Fills the step's table, chunk by chunk. Stale entities are left PENDING."""
        step = node.step
        each = [self._table(parent) for parent in step.each.values()]
        whole = {name: gather(parent, self._table(parent)) for name, parent in step.all.items()}
        outage = next((table.outage for table in each if table.outage), "")
        table = self.tables[node.name] = Table({}, outage)
        if not each or outage:
            known = {record.entity for record in self._previous.records(node.name)} if each else ()
            entities = sorted({*known, *(e for t in each for e in t.records)} or {ONCE})
        elif len(each) == 1:
            entities = list(each[0].records)
        else:
            entities = sorted({entity for parent in each for entity in parent.records})
        earlier, change = self._earlier(node)
        stale: list[Record] = []
        for chunk in chunks(entities):
            records = self._look_up(node, chunk, whole)
            if any(record.state is not State.DONE for record in records):
                before = self._previous.find(earlier, chunk) if earlier else {}
                records = [self._judge(node, r, before.get(r.entity), change) for r in records]
            table.records.update(zip(chunk, records, strict=True))
            stale += [r for r in records if r.state is State.PENDING and r.key]
        return (Stale(node, record, len(stale)) for record in stale)

    def _earlier(self, node: Node) -> tuple[str, str]:
        """What the previous run called the step of this hash, or else what has changed."""
        hashes = self._previous.hashes
        for name in (node.name, *hashes):
            if hashes.get(name) == node.resolved.hash:
                return name, ""
        details = self._previous.details.get(node.name)
        return "", reasons.step_change(details.fields if details else None, node)

    def _look_up(self, node: Node, chunk: Sequence[str], whole: dict[str, Record]) -> list[Record]:
        parents = node.step.parents
        columns = []
        for parameter, parent in parents.items():
            table = self.tables[parent]
            if parameter in whole:
                columns.append([whole[parameter]] * len(chunk))
            else:
                get = table.records.get
                columns.append([get(entity) or _absent(entity, table) for entity in chunk])
        outputs = [[record.output for record in column] for column in columns]
        rows = list(zip(*outputs, strict=True)) if columns else [()]
        step_hash, sees = node.resolved.hash, "entity" in node.step.uses
        keys = [
            result_key(step_hash, inputs, entity if sees else "") if all(inputs) else ""
            for entity, inputs in zip(chunk, rows, strict=True)
        ]
        results = iter(self._results.lookup_many([key for key in keys if key]))
        forced = step_hash in self._forced
        records = []
        for index, (entity, key, inputs) in enumerate(zip(chunk, keys, rows, strict=True)):
            if not key:
                state, reason = obstacle(
                    (parent, column[index], parameter in whole)
                    for (parameter, parent), column in zip(parents.items(), columns, strict=True)
                )
                records.append(Record(entity, state, "", reason))
            elif (found := verdict(next(results))) and (not forced or key in self._attempts.owners):
                records.append(Record(entity, *found, key, inputs))
            else:
                records.append(
                    Record(entity, State.PENDING, "", reasons.FORCED * forced, key, inputs)
                )
        return records

    def _judge(self, node: Node, record: Record, before: Record | None, change: str) -> Record:
        if record.state in (State.UNLOADABLE, State.HELD):
            if before and before.key and before.state in (State.DONE, State.HELD):
                reason = record.reason.removeprefix(MISSING_DATA)
                return record._replace(state=State.HELD, reason=reason, key=before.key)
            if record.state is State.UNLOADABLE:
                return record._replace(state=State.SETTLED)
        if record.state is not State.PENDING:
            return record
        if node.upstream:
            return Record(record.entity, State.FAILED, reason="its own phase has not computed it")
        parameters = list(node.step.parents)
        reason = record.reason or change or reasons.entity_change(before, parameters, record.inputs)
        return record._replace(reason=reason)

    def _account(self, node: Node) -> None:
        if node.upstream:
            return
        records = self.tables[node.name].records
        counts: Counter[str] = Counter()
        cached = 0
        for entity, record in records.items():
            owner = self._attempts.owners.get(record.key)
            if record.state is State.DONE and owner is None:
                cached += 1
                continue
            if record.state is State.PENDING and not record.key:
                owner = Note(node.name, entity, record.reason)
            is_owner = owner is not None and owner[:2] == (node.name, entity)
            if owner and is_owner:
                self.report.work.append(owner)
            if record.state is State.PENDING and record.key:
                outcome = self._attempts.outcomes[record.key]
                record = records[entity] = Record(entity, *outcome, record.key, record.inputs)
            if record.state in (State.DONE, State.PENDING):
                counts["ran" if is_owner else "cached"] += 1
            elif record.state in (State.SETTLED, State.ORPHANED):
                counts["settled"] += 1
                self.report.settled.append(Note(node.name, entity, record.reason))
                if record.state is State.ORPHANED:
                    self.report.blocked.append(self.report.settled[-1])
            else:
                counts["failed"] += 1
                self.report.failures.append(Note(node.name, entity, record.reason))
        counts["cached"] += cached
        self.report.steps[node.name] = Counts(**counts)


def _absent(entity: str, table: Table) -> Record:
    return Record(entity, State.HELD if table.outage else State.SETTLED, reason=table.outage)
