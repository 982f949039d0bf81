"""Names from headers, as pure functions."""

import base64
import hashlib
import json
import re
from pathlib import Path
from urllib.parse import quote, unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vinecache.errors import VinecacheError
from vinecache.naming.names import Cachename, Unnameable
from vinecache.naming.origins.address import Address, redacted
from vinecache.naming.origins.credentials import account_key, netrc_logins
from vinecache.naming.origins.names import checksum_name, choose_name
from vinecache.naming.origins.origin import Origin
from vinecache.naming.origins.reply import Reply

SHA, MD5 = hashlib.sha256(b"abc"), hashlib.md5(b"abc")
SHA64, MD564 = (base64.b64encode(digest.digest()).decode() for digest in (SHA, MD5))
THEN, LATER = "Mon, 01 Jan 2024 10:00:00 GMT", "Mon, 01 Jan 2024 10:00:01 GMT"
TAGGED = {"etag": '"1"'}
KEY = bytes(32)


def name(headers=TAGGED, url="http://host/f", answered=None, status=200, key=KEY):
    asked = Address.parse(url)
    reply = Reply(Address.parse(answered or url), status, {"content-length": "3", **headers})
    return choose_name(asked, reply, {asked.site: asked.login} if asked.login else {}, lambda: key)


@pytest.mark.parametrize(
    ("headers", "digest"),
    [
        ({"repr-digest": f"sha-512=:AAAA:, sha-256=:{SHA64}:", "content-md5": MD564}, SHA),
        ({"digest": f"adler32=024d0127,SHA-256={SHA64}"}, SHA),
        ({"x-amz-checksum-sha256": SHA64}, SHA),
        ({"content-md5": MD564}, MD5),
        ({"content-md5": MD5.hexdigest().upper()}, MD5),
        ({"digest": f"md5={MD564}"}, MD5),
        ({"x-goog-hash": f"crc32c=Nks/tw==, md5={MD564}"}, MD5),
        ({"x-ms-blob-content-md5": MD564, "x-ms-blob-type": "BlockBlob"}, MD5),
    ],
)
def test_a_digest_is_the_name_wherever_the_content_lies(headers, digest):
    assert str(name({**TAGGED, **headers})) == f"url-{digest.name}-{digest.hexdigest()}"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"content-md5": MD564, "content-range": "bytes 0-0/3"}, 206),
        ({"x-amz-checksum-sha256": SHA64, "content-range": "bytes 0-0/3"}, 206),
        ({"x-amz-checksum-sha256": SHA64 + "-4"}, 200),
        ({"x-amz-checksum-sha256": SHA64, "x-amz-checksum-type": "COMPOSITE"}, 200),
        ({"x-goog-hash": f"md5={MD564}", "x-goog-stored-content-encoding": "gzip"}, 200),
        ({"content-md5": MD564, "digest": f"md5={'0' * 32}"}, 200),
        ({"content-md5": hashlib.md5().hexdigest()}, 200),
        ({"digest": f"sha-256={hashlib.sha256().hexdigest()}"}, 200),
        ({"content-md5": MD564, "x-ms-blob-type": "AppendBlob"}, 200),
        ({"content-md5": MD564, "x-ms-type": "File"}, 200),
        ({"content-md5": "../../étc", "digest": "adler32=024d0127"}, 200),
    ],
)
def test_a_digest_that_may_be_of_other_bytes_is_passed_over(headers, status):
    assert name({**TAGGED, **headers}, status=status) == name(TAGGED)


@pytest.mark.parametrize(
    ("headers", "basis"),
    [
        (TAGGED, "etag"),
        ({"etag": "0x8DC"}, "etag"),
        ({"etag": f'"{MD5.hexdigest()}"'}, "etag"),
        ({**TAGGED, "last-modified": THEN, "date": LATER}, "etag"),
        ({"etag": 'W/"1"', "last-modified": THEN, "date": LATER}, "modified"),
        ({**TAGGED, "content-length": "", "transfer-encoding": "chunked"}, "etag"),
        ({}, None),
        ({"etag": 'W/"1"'}, None),
        ({"etag": '""'}, None),
        ({"etag": '"1", "2"'}, None),
        ({**TAGGED, "content-length": ""}, None),
        ({**TAGGED, "last-modified": THEN, "date": THEN}, None),
        ({"last-modified": THEN, "date": THEN}, None),
        ({"last-modified": LATER, "date": THEN}, None),
        ({"last-modified": THEN}, None),
        ({"last-modified": THEN, "date": LATER, "vary": "Accept, *"}, None),
        ({"last-modified": "Tue, 01 Jan 1980 00:00:01 GMT", "date": LATER}, None),
        ({"etag": '"1-3"', "last-modified": "Thu, 01 Jan 1970 00:00:01 GMT"}, None),
        ({"last-modified": "yesterday", "date": LATER}, None),
    ],
)
def test_only_strong_validators_name(headers, basis):
    assert getattr(name(headers), "basis", None) == basis


def test_resource_tag_length_and_account_each_move_the_name():
    urls = ["http://host/f", "https://host/f", "http://host:81/f", "http://other/f"]
    urls += [f"http://host/{rest}" for rest in ("F", "a/b", "a%2Fb", "a//b")]
    urls += [
        f"http://host/f?{query}" for query in ("a=1", "a=2", "a=1&b=2", "b=2&a=1", "expires=1")
    ]
    urls += [f"http://host/f?{key}={n}" for key in ("token", "sig", "Signature") for n in "12"]
    urls += [f"http://{login}@host/f" for login in ("ann:1", "ann:2", "bob:1", "a%3Ab:c", "a:b:c")]
    urls += [
        f"http://host/f?X-Amz-Signature=1&X-Amz-Credential={who}/20240101/eu/lambda/aws4_request"
        for who in ("ann", "bob")
    ]
    names = [name(url=url) for url in urls]
    names += [name(answered="http://host/g"), name(url="http://host/g", answered="http://host/f")]
    names += [name({"etag": '"2"'}), name({**TAGGED, "content-length": "4"})]
    assert all(isinstance(each, Cachename) for each in names)
    assert len(set(names)) == len(names)


@pytest.mark.parametrize(
    "signature",
    [
        "X-Amz-Algorithm=A&X-Amz-Credential=K{0}%2F2024%2Feu%2Fs3%2Faws4_request&X-Amz-Date={0}"
        "&X-Amz-Expires=60&X-Amz-SignedHeaders=host&X-Amz-Signature={0}",
        "AWSAccessKeyId=K&Expires={0}&Signature={0}",
        "X-Goog-Date={0}&X-Goog-Signature={0}",
        "Expires={0}&Policy={0}&Signature={0}&Key-Pair-Id=K",
        "sp=r&sv=2018-11-09&se={0}&skt={0}&sduoid={0}&sig={0}&jwt={0}",
        "temp_url_sig={0}&temp_url_expires={0}",
    ],
)
def test_signing_again_keeps_the_name(signature):
    first, second = (f"http://host/f?versionId=7&{signature.format(n)}" for n in (1, 2))
    assert name(url=first) == name(url=second) == name(url="http://host/f?versionId=7")
    assert name(url=first) != name(url=first.replace("versionId=7", "versionId=8"))
    assert redacted(first) == "http://host/f?versionId=7"


def test_spelling_does_not_move_the_name():
    assert name(url="HTTP://Host:80/a/../é x#part") == name(url="http://host/%C3%A9%20x")


@pytest.mark.parametrize("url", ["http://ann:secret@host/f", "http://host/f?api_key=secret"])
def test_a_guess_at_a_credential_cannot_be_checked_against_a_name(url):
    assert name(url=url) == name(url=url) != name(url=url, key=bytes([1] * 32))
    assert isinstance(name(url=url, key=None), Unnameable)


def test_the_key_is_private_lasting_and_replaced_if_damaged(tmp_path):
    key = account_key(str(tmp_path / "a"))
    assert key == account_key(str(tmp_path / "a")) != account_key(str(tmp_path / "b"))
    [file] = (tmp_path / "a").iterdir()
    assert file.stat().st_mode & 0o077 == 0
    file.write_bytes(b"")
    assert len(account_key(str(tmp_path / "a"))) == 32
    assert account_key(str(file)) is None


@pytest.mark.parametrize(
    "url",
    [
        "http://ann:SECRET@host/f",
        "http://SECRET@host/f",
        "ftp://ann:SEC@RET@host/f",
        "http://ann:SECRET/x@host/f",
        "http://ann:SECRET#x@host/f",
        "http://host/f?access_token=SECRET",
        "http://host/f?a=1;token=SECRET",
        "http://host/f?t=SECRET0123456789abcdef",
        "http://host/f?SECRET0123456789abcdef",
        "http://host/f#SECRET",
        "http://host:x/f?t=SECRET",
        "http://host/\nf?t=SECRET",
    ],
)
def test_what_is_shown_holds_no_secret(url):
    shown = redacted(url) + repr(Origin(url, Unnameable(""), url, logins={"s": "a:SECRET"}))
    assert "SEC" not in shown and "RET" not in shown and "\n" not in shown


@given(st.text(), st.sampled_from(["", "http://", "http://host/", "file:", "http://u:p@[::1]:8/?"]))
def test_any_text_is_refused_or_becomes_one_ascii_form(text, prefix):
    assert redacted(prefix + text).isprintable()
    try:
        encoded = str(Address.parse(prefix + text))
    except VinecacheError:
        return
    assert re.fullmatch("[!#-~]+", encoded)
    assert str(Address.parse(encoded)) == encoded


@given(st.text(min_size=1), st.text())
def test_any_login_survives_parsing(user, password):
    user, password = user.replace("\0", "0"), password.replace("\0", "0")
    login = Address.parse(f"http://{quote(user, '')}:{quote(password, '')}@host/").login
    assert [unquote(part) for part in login.split(":")] == [user, password]


HEADER_NAMES = [
    "etag",
    "last-modified",
    "date",
    "content-length",
    "content-range",
    "content-md5",
    "digest",
]


@given(
    st.dictionaries(
        st.sampled_from(HEADER_NAMES),
        st.text() | st.sampled_from([THEN, LATER, '"1"', "Mon, 99 Jan 99999 10:00:00 GMT"]),
    ),
    st.sampled_from([200, 206]),
)
def test_any_headers_give_a_well_formed_name_or_none(headers, status):
    result = name(headers, status=status)
    assert isinstance(result, Unnameable) or Cachename.parse(str(result)) == result


@pytest.mark.parametrize("checksum", ["", "sha256:12", "sha1:" + "0" * 40, "md5:" + "g" * 32])
def test_a_malformed_checksum_is_refused(checksum):
    with pytest.raises(VinecacheError, match="neither sha256"):
        checksum_name(checksum)


def test_an_origin_survives_json():
    origin = Origin("http://h/f", name(), "http://h/g", 3, '"1"', THEN, {"http://h": "a:b"})
    assert Origin.from_dict(json.loads(json.dumps(origin.to_dict()))) == origin
    assert Origin.from_dict(Origin("ftp://h/f", Unnameable("why")).to_dict()).name.reason == "why"
    with pytest.raises(VinecacheError, match="version"):
        Origin.from_dict({**origin.to_dict(), "version": 2})


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_netrc_reads_alike_in_any_dress(netrc, start, newline):
    lines = [
        "machine Host login zoë",
        '  password "two \\"words\\""',
        "# machine commented login a password b",
        "macdef init",
        "machine macro login a password b",
        "",
        "machine second login machine password a#b",
        "default login a password b",
    ]
    netrc.write_bytes((start + newline.join(lines)).encode())
    assert netrc_logins() == {"host": "zo%C3%AB:two%20%22words%22", "second": "machine:a%23b"}


def test_the_vectors_in_the_manual_hold():
    page = (Path(__file__).parents[2] / "docs" / "urls.md").read_text()
    vectors = json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    assert len(vectors) >= 5
    for vector in vectors:
        result = name(vector["headers"], vector["url"], vector.get("answered"))
        assert str(result) == vector["name"]
        if "text" in vector:
            assert hashlib.sha256(vector["text"].encode()).hexdigest() == result.hex
