"""Fetching by name: right bytes, and only those that are missing."""

import os
import random
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.disks import Link, Program, build
from tests.support.origin import Page, ScriptedOrigin
from tests.support.service import Service, certificate, cutting_proxy, name_of, write
from vinecache import Namer
from vinecache.errors import ChangedError, TransientError, VinecacheError
from vinecache.naming.listing import HEADER, Kind, encode, listing_digest
from vinecache.naming.names import Cachename
from vinecache.naming.scan import scan_tree
from vinecache.naming.tree import Tree
from vinecache.service.catalog import VERSIONS_KEPT, split_listing
from vinecache.service.client import Remote
from vinecache.service.protocol import LARGE, NotOffered
from vinecache.store.store import Store

BIG = random.Random(0).randbytes(LARGE + 12345)
MIXED = {"big": BIG, "d/medium": BIG[:700_000], "d/e/small": b"s", "empty": b"", "twin": b"s"}

entry_names = st.binary(min_size=1, max_size=8).filter(
    lambda name: name not in (b".", b"..") and not {0, ord("/")} & set(name)
)
leaves = st.binary(max_size=40) | st.binary(max_size=40).map(Program) | entry_names.map(Link)
trees = st.recursive(st.just({}), lambda inner: st.dictionaries(entry_names, leaves | inner))


def assert_delivered(name, store):
    out = Path(tempfile.mkdtemp(dir=store.parent)) / "out"
    Store(store).materialise(name, out, private=True)
    assert scan_tree(out, name.basis).name == name


def test_any_tree_arrives_exactly(service, tmp_path):
    @settings(max_examples=30)
    @given(trees, st.sampled_from(["blake3", "xxh128", "sha256"]))
    def check(tree, algorithm):
        root = Path(tempfile.mkdtemp(dir=tmp_path)) / "tree"
        build(root, tree)
        name = service.offer(root, algorithm=algorithm)
        service.fetch(name, tmp_path / "store")
        assert_delivered(name, tmp_path / "store")

    check()


@pytest.mark.parametrize("secure", [False, True])
def test_files_of_every_size_arrive_once(tmp_path, secure):
    with closing(Service(tls=certificate(tmp_path) if secure else None)) as service:
        root = write(tmp_path / "tree", MIXED)
        name = service.offer(root)
        assert 0 < service.fetch(name, tmp_path / "store") - len(BIG) - 700_001 < 1000
        assert_delivered(name, tmp_path / "store")
        assert service.fetch(name, tmp_path / "store") == 0
        assert service.counters().bytes_reused == len(BIG) + 700_002
        for file in ("empty", "d/medium"):
            assert service.fetch(service.offer(root / file), tmp_path / "other") == len(MIXED[file])


@pytest.mark.parametrize("per_directory", [60, 5000])
def test_one_edit_moves_under_a_hundredth_listings_included(service, tmp_path, per_directory):
    count = max(per_directory, 3600)
    kinds = [random.Random(number).randbytes(4000) for number in range(min(count, 600))]
    root = write(tmp_path / "tree", {f"pool/{n}": data for n, data in enumerate(kinds)})
    for number in range(count):
        (folder := root / str(number // per_directory)).mkdir(exist_ok=True)
        os.link(root / f"pool/{number % 600}", folder / f"file-{number}")
    service.fetch(service.offer(root), tmp_path / "store")
    (root / "0/file-17-new").write_bytes(b"new")
    name = service.offer(root)
    moved = service.fetch(name, tmp_path / "store")
    assert moved < count * 4000 / 100
    assert moved < sum(map(len, scan_tree(root, "blake3").listings.values())) / 2


@given(st.integers(0, 2**32), st.integers(1, 3_000_000))
@settings(max_examples=10)
def test_parts_add_up_to_their_listing(seed, size):
    data = random.Random(seed).randbytes(size)
    assert b"".join(split_listing(data)) == data


def test_other_stores_and_the_other_mode_need_no_network(service, tmp_path):
    root = write(tmp_path / "tree", {"a": BIG[:50_000], "b": b"b"})
    service.fetch(service.offer(root), tmp_path / "first")
    (root / "b").write_bytes(b"edited")
    assert service.fetch(service.offer(root), tmp_path / "second", [tmp_path / "first"]) < 200
    executable = service.offer(root / "a").with_executable(True)
    assert service.fetch(executable, tmp_path / "third", [tmp_path / "first"]) == 0


def test_processes_on_a_node_fetch_each_object_once_between_them(service, tmp_path):
    files = {f"{n % 7}/{n}": random.Random(n).randbytes(2000) for n in range(1500)} | {"big": BIG}
    names = [service.offer(write(tmp_path / x, files | {"own": x.encode()})) for x in "ab"]
    (tmp_path / "ticket").write_bytes(service.ticket.encode())
    commands = [
        ["vinecache", "fetch", str(name), f"out{number}", "--ticket", "ticket", "--link"]
        for number, name in enumerate(names * 2)
    ]
    processes = [subprocess.Popen(command, cwd=tmp_path) for command in commands]
    assert [process.wait() for process in processes] == [0] * 4
    assert [scan_tree(tmp_path / f"out{n}", "blake3").name for n in range(4)] == names * 2
    assert service.counters().bytes_served < len(BIG) + 1500 * 2000 * 1.1


def test_dropped_connections_are_resumed(service, tmp_path):
    files = {str(n): random.Random(n).randbytes(100_000) for n in range(100)} | {"big": BIG}
    name = service.offer(write(tmp_path / "tree", files))
    with cutting_proxy(service.ticket, 3_000_000) as remote:  # Less than the file, or the batch.
        service.fetch(name, tmp_path / "store", remote=remote)
    assert_delivered(name, tmp_path / "store")


def test_a_large_file_continues_where_an_earlier_process_stopped(service, tmp_path):
    name = service.offer(write(tmp_path, {"big": BIG}) / "big")
    for store, start, served in (("good", BIG[:-1000], 1000), ("whole", BIG, 0)):
        with Store(tmp_path / store).receive(name, len(BIG)) as incoming:
            incoming.write(start)
        assert service.fetch(name, tmp_path / store) == served
    with Store(tmp_path / "bad").receive(name, len(BIG)) as incoming:
        incoming.write(b"wrong")
    service.fetch(name, tmp_path / "bad")
    assert Store(tmp_path / "bad").read_bytes(name) == BIG


def test_a_connection_that_never_gets_anywhere_is_given_up(service, tmp_path):
    name = service.offer(write(tmp_path, {"a": b"a"}) / "a")
    with cutting_proxy(service.ticket, 10) as remote, pytest.raises(TransientError):
        service.fetch(name, tmp_path / "store", remote=remote)


@pytest.mark.parametrize("before_the_offer", [False, True])
@pytest.mark.parametrize("victim", ["big", "d/medium", "d/e/small"])
def test_changed_bytes_come_from_another_path_or_fail(service, tmp_path, victim, before_the_offer):
    files = {victim: MIXED[victim]}
    spare, root = write(tmp_path / "spare", files), write(tmp_path / "tree", files)
    tree = scan_tree(root, "blake3")

    def edit():
        (root / victim).write_bytes(b"?" + MIXED[victim][1:])
        subprocess.run(["sleep", "0.03"], check=True)  # Past the tick of the file system's clock.

    steps = [lambda: service.offer_tree(tree, root, False), service.flush]
    for step in [edit, *steps] if before_the_offer else [*steps, edit]:
        step()
    with pytest.raises(ChangedError, match=f"tree/{victim}: changed"):
        service.fetch(tree.name, tmp_path / "store")
    service.offer(spare)
    service.offer_tree(tree, root, False)  # So that the changed one is tried first.
    service.flush()
    service.fetch(tree.name, tmp_path / "store")


def test_only_the_last_versions_of_a_path_are_remembered(service, tmp_path):
    path = tmp_path / "file"
    names = [service.offer(write(tmp_path, {"file": b"%d" % n}) / "file") for n in range(9)]
    for name in names[:-VERSIONS_KEPT]:
        with pytest.raises(ChangedError):
            service.remote.describe(name)
    service.fetch(names[-1], tmp_path / "store")
    assert service.withdraw(str(path))
    with pytest.raises(NotOffered):
        service.fetch(names[-1], tmp_path / "other")


def forged(service, tmp_path, *listings):
    by_digest = {listing_digest("blake3", data): data for data in listings}
    name = Cachename("dir", "blake3", listing_digest("blake3", listings[-1]).hex())
    service.offer_tree(Tree(name, by_digest, 0, 0), tmp_path, False)
    service.flush()
    return name


def nested(depth, names):
    listings = [HEADER]
    for _ in range(depth):
        below = listing_digest("blake3", listings[-1])
        listings.append(encode((name, Kind.DIRECTORY, below) for name in names))
    return listings


def test_a_listing_cannot_write_outside_or_expand_without_bound(service, tmp_path):
    inner = encode([(b"escaped", Kind.LINK, b"x")])
    below = listing_digest("blake3", inner)
    outside = os.fsencode(tmp_path)
    cases = [
        ("not a file name", [inner, encode([(b"..", Kind.DIRECTORY, below)])]),
        ("not a file name", [encode([(outside + b"/escaped", Kind.LINK, b"x")])]),
        ("repeated", [inner, encode([(b"a", Kind.LINK, outside), (b"a", Kind.DIRECTORY, below)])]),
        ("entries", nested(40, [b"a", b"b"])),
        ("deeper", nested(300, [b"a"])),
    ]
    for message, listings in cases:
        with pytest.raises(VinecacheError, match=message):
            service.fetch(forged(service, tmp_path, *listings), tmp_path / "store")
    liar = name_of(b"x")._replace(kind="dir")
    service.offer_tree(Tree(liar, {bytes.fromhex(liar.hex): inner}, 0, 0), tmp_path, False)
    service.flush()
    with pytest.raises(VinecacheError, match="wrong listing"):
        service.fetch(liar, tmp_path / "store")
    assert not list(tmp_path.rglob("escaped"))


def test_a_url_comes_from_its_origin_once_a_node(service, tmp_path):
    (tmp_path / "origin").mkdir()
    with ScriptedOrigin(tmp_path / "origin") as server:
        url = server.put("/data", Page(b"remote bytes", {"ETag": '"1"'}))
        (origin,) = Namer().origins([(url, None)])
        service.offer_origin(origin, True)
        service.flush()
        with ThreadPoolExecutor(3) as pool:
            served = pool.map(service.fetch, [origin.name] * 3, [tmp_path / "store"] * 3)
            assert list(served) == [0] * 3
        assert server.downloads() == 1
    assert Store(tmp_path / "store").read_bytes(origin.name) == b"remote bytes"
    assert service.counters().bytes_from_origins == 12
    assert service.remote.digest_of(origin.name) == name_of(b"remote bytes")


def test_a_file_url_is_read_on_the_node_if_it_matches_there(service, tmp_path):
    path = write(tmp_path, {"shared": b"shared bytes"}) / "shared"
    (origin,) = Namer().origins([(path.as_uri(), None)])
    service.offer(Path(shutil.copy(path, tmp_path / "copy")))
    service.offer_origin(origin, False)
    service.flush()
    assert service.fetch(origin.name, tmp_path / "one") == 0
    path.write_bytes(b"other  bytes")
    assert service.fetch(origin.name, tmp_path / "two") == 12


def test_proxy_variables_are_ignored(service, tmp_path):
    program = "import sys; from vinecache.service import client, wire\n"
    program += "client.Remote(wire.Ticket.decode(sys.stdin.buffer.read())).ping()"
    proxy = f"http://127.0.0.1:{service.status_port}"
    environment = {**os.environ, "http_proxy": proxy, "HTTP_PROXY": proxy, "no_proxy": ""}
    command = [sys.executable, "-c", program]
    assert subprocess.run(command, input=service.ticket.encode(), env=environment).returncode == 0


def test_another_certificate_is_refused(tmp_path):
    with closing(Service(tls=certificate(tmp_path))) as service:
        with pytest.raises(VinecacheError, match="another certificate"):
            Remote(service.ticket._replace(certificate="0" * 64)).ping()
        with pytest.raises(TransientError):
            Remote(service.ticket._replace(certificate=None)).ping()
