"""A document has one byte form, and no other document has it."""

import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vinecache import Cachename, TaskDocument, Unnameable, VinecacheError
from vinecache.naming.documents import MAX_NESTING, canonical

text = st.sampled_from(["", "a", "b", "ab", "s1:a", "é", "e\u0301", "\udcc3\udca9", "Ã©", "]"])
cachenames = st.builds(
    Cachename,
    st.just("file"),
    st.just("xxh128"),
    st.sampled_from(["0" * 32, "1" * 32]),
    st.booleans(),
)
FIELDS = {
    "command": text,
    "inputs": st.dictionaries(text, cachenames, max_size=3),
    "outputs": st.lists(text, max_size=3),
    "environment": st.dictionaries(text, st.none() | text, max_size=3),
    "salt": text,
    "contexts": st.lists(cachenames, max_size=3),
    "features": st.lists(text, max_size=3),
    "facts": st.dictionaries(text, text, max_size=3),
}
documents = st.builds(TaskDocument, **FIELDS)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | text | st.binary(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
    max_leaves=6,
)


def visible(document):
    return document._replace(outputs=set(document.outputs), features=set(document.features))


@pytest.mark.parametrize("field", TaskDocument._fields)
@given(document=documents, data=st.data())
def test_any_field_moves_the_name_if_a_task_could_see_the_change(namer, field, document, data):
    other = document._replace(**{field: data.draw(FIELDS[field])})
    equal = namer.minitask(document, "out") == namer.minitask(other, "out")
    assert equal == (visible(document) == visible(other))


@given(documents)
def test_the_order_of_mappings_and_sets_does_not_move_the_name(document):
    turned = document._replace(
        outputs=tuple(reversed(document.outputs)),
        features=document.features[::-1] * 2,
        **{
            field: dict(reversed(getattr(document, field).items()))
            for field in ("inputs", "environment", "facts")
        },
    )
    assert turned.digest("blake3") == document.digest("blake3")


def parse(data: bytes):
    """Reads a value by docs/names.md. That this can be done shows that no two share a form."""
    tag, rest = data[:1], data[1:]
    if tag in b"ntf":
        return {b"n": None, b"t": True, b"f": False}[tag], rest
    if tag == b"i":
        digits, rest = rest.split(b";", 1)
        return int(digits, 16), rest
    if tag == b"r":
        return memoryview(bytes.fromhex(rest[:16].decode())[::-1]).cast("d")[0], rest[16:]
    if tag in b"sb":
        digits, rest = rest.split(b":", 1)
        raw, rest = rest[: int(digits)], rest[int(digits) :]
        return raw.decode("utf-8", "surrogatepass") if tag == b"s" else raw, rest
    items = []
    while rest[:1] not in b"]}":
        item, rest = parse(rest)
        items.append(item)
    return items if tag == b"[" else dict(zip(items[::2], items[1::2], strict=True)), rest[1:]


def exactly(value):
    if isinstance(value, dict):
        return {key: exactly(item) for key, item in value.items()}
    return [exactly(item) for item in value] if isinstance(value, list) else repr(value)


@given(text, values)
def test_the_byte_form_can_be_read_back(domain, value):
    found_domain, rest = parse(canonical(domain, value).removeprefix(b"vinecache "))
    found, rest = parse(rest)
    assert (found_domain, exactly(found), rest) == (domain, exactly(value), b"")


def test_outputs_of_one_task_differ(namer):
    document = TaskDocument("make", outputs=["a", "b"])
    assert namer.minitask(document, "a") != namer.minitask(document, "b")


def test_whatever_depends_on_the_unnameable_is_unnameable(namer):
    nameless = Unnameable("no validator")
    for fields in ({"inputs": {"in": nameless}}, {"contexts": [nameless]}):
        assert "no validator" in namer.minitask(TaskDocument("cat", **fields), "out").reason


def test_plain_data_names_as_the_document_does(namer):
    data = namer.buffer(b"data")
    plain = {"command": "cat", "inputs": {"in": str(data)}, "outputs": ["out"]}
    document = TaskDocument("cat", {"in": data}, ["out"])
    assert namer.minitask(plain, "out") == namer.minitask(document, "out")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "needs a command"),
        ({"command": "a", "env": {}}, "no field 'env'"),
        ({"command": "a", "outputs": "out"}, "outputs must be a list"),
        ({"command": "a", "inputs": {"in": "data.csv"}}, "not a cachename"),
        ({"command": "a", "facts": {"f": object()}}, "cannot hold a"),
    ],
)
def test_a_bad_document_is_refused(namer, fields, cause):
    with pytest.raises(VinecacheError, match=cause):
        namer.minitask(fields, "out")


def test_a_value_that_holds_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(VinecacheError, match=f"at most {MAX_NESTING} deep"):
        canonical("test 1", loop)


def test_a_tasks_digest_is_that_of_the_canonical_list_of_its_fields():
    name = Cachename("file", "blake3", "0" * 64)
    full = TaskDocument("é", {"i": name}, ["o"], {"V": None}, "s", [name], ["f"], {"k": "v"})
    for document, fields in [
        (TaskDocument(""), ["", {}, [], {}, "", [], [], {}]),
        (full, ["é", {"i": str(name)}, ["o"], {"V": None}, "s", [str(name)], ["f"], {"k": "v"}]),
    ]:
        assert document.digest("sha256") == hashlib.sha256(canonical("task 1", fields)).hexdigest()
