"""Remote files read like local ones, on web servers, S3 and other stores."""

import base64
import logging
import pickle
import random
import zlib
from pathlib import Path

import fsspec
import numpy as np
import pytest
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem
from helpers import encode, manifest, picture, records, rejects, save, write_records

import tfrecipes
from tfrecipes import DataError, Error, File
from tfrecipes.base.errors import FileChangedError, ForbiddenError
from tfrecipes.base.text import redact
from tfrecipes.storage import paths, remote

ROWS = [{"image": encode(picture(seed=n)), "label": n} for n in range(3)]
CONTAINERS = ["tfrecord", "webdataset", "parquet", "arrayrecord"]


def write_shard(container, labels=("cat", "dog", "cat"), folder="www"):
    rows = [{"image": ROWS[0]["image"], "label": label} for label in labels]
    tfrecipes.write(rows, folder, container=container, shuffle=False, overwrite=True)
    return manifest(folder)["shards"][0]["name"]


def files_that_mention(secret, folder="out"):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    return [path for path in files if secret.encode() in bytes(path) + path.read_bytes()]


@pytest.fixture
def mirror():
    """`mirror://FOLDER[@ACCOUNT]/` shows a local folder through fsspec's default methods."""

    class MirrorFile(AbstractBufferedFile):
        def _fetch_range(self, start, end):
            data = Path(self.path).read_bytes()[start:end]
            Mirror.sent.append(len(data))
            return data

    class Mirror(AbstractFileSystem):
        protocol, cachable, version_field, sent = "mirror", False, "etag", []

        @classmethod
        def _strip_protocol(cls, path):
            return path.removeprefix("mirror://").replace("@account", "").rstrip("/")

        def _open(self, path, mode="rb", **options):
            return MirrorFile(self, path, mode, **options)

        def _entry(self, path, quote):
            if path.is_dir():
                return {"name": str(path), "type": "directory", "size": 0}
            data = path.read_bytes()
            version = {self.version_field: f"{quote}{zlib.crc32(data)}{quote}"}
            return {"name": str(path), "type": "file", "size": len(data), **version}

        def info(self, path, **options):
            return self._entry(Path(self._strip_protocol(path)), quote='"')

        def ls(self, path, detail=True, **options):
            path = Path(self._strip_protocol(path))
            return [self._entry(p, quote="") for p in (path.iterdir() if path.is_dir() else [path])]

    fsspec.register_implementation("mirror", Mirror, clobber=True)
    return Mirror


# Failures


@pytest.mark.parametrize("status", [408, 429, 500, 503])
def test_a_temporary_failure_is_retried(web, status):
    save("www/a", "content")
    web.failures += 3 * [status]
    file = File.at(f"{web.url}/a")
    web.failures += 3 * [status]
    assert file.read(2, 3) == b"nte"


@pytest.mark.parametrize(
    ("status", "attempts", "message"),
    [(503, 4, "HTTP 503"), (403, 1, "HTTP 403"), (401, 1, "HTTP 401"), (404, 1, "no such file")],
)
def test_a_lasting_failure_keeps_its_status(web, status, attempts, message):
    web.failures += 9 * [status]
    with pytest.raises(Error, match=message):
        tfrecipes.Input(f"{web.url}/train-0")
    assert len(web.failures) == 9 - attempts


def test_a_stalled_server_times_out(web, monkeypatch):
    monkeypatch.setattr(remote, "_TIMEOUT", 0.05)
    web.failures += 4 * ["stall"]
    with pytest.raises(Error, match="timed out"):
        File.at(f"{web.url}/a")


@pytest.mark.parametrize("states_length", [True, False])
def test_a_server_that_ignores_ranges_is_read_whole(web, states_length):
    write_records("www/train.tfrecord", ROWS)
    web.ranges, web.states_length = False, states_length
    tfrecipes.run(input=f"{web.url}/train.tfrecord", output="out")
    assert [record["label"] for record in records("out")] == [[0], [1], [2]]


def test_an_empty_file_is_empty(web):
    save("www/a", "")
    assert File.at(f"{web.url}/a").read() == b""


# Credentials


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_signed_url_is_read_and_its_signature_is_kept_nowhere(web, container, caplog):
    name = write_shard(container)
    caplog.set_level(logging.INFO, "tfrecipes")
    for signature in ("Sig=SECRET%2F1.x/", "Sig=SECRET2"):
        web.accepts = lambda path, query, _, valid=signature: (path, query) == (f"/{name}", valid)
        result = tfrecipes.run(input=f"{web.url}/{name}?{signature}", output="out")
        assert [record["image/class/label"] for record in records("out")] == [[0], [1], [0]]
        assert files_that_mention("SECRET") == []
        assert "SECRET" not in f"{result!r} {result.warnings} {caplog.text}"


def test_a_signed_parquet_file_keeps_its_class_names(web):
    name = write_shard("parquet")
    web.accepts = lambda path, query, _: query == "sig=1"
    assert tfrecipes.Dataset(f"{web.url}/{name}?sig=1").labels == {0: "cat", 1: "dog"}


def test_a_password_is_sent_and_kept_nowhere(web):
    login = f"Basic {base64.b64encode(b'me:SECRET').decode()}"
    web.accepts = lambda path, query, headers: headers["Authorization"] == login
    write_records("local/train-0", ROWS)
    with write_records("www/train-1", ROWS).open("ab") as shard:
        shard.write(b"damage")
    url = web.url.replace("://", "://me:SECRET@")
    job = {"input": ["local", f"{url}/train-1"], "output": "out", "shards": 1, "on_error": "skip"}
    assert tfrecipes.run(**job).records == 6
    assert len(rejects("out")) == 1
    assert files_that_mention("SECRET") == []


def test_urls_that_differ_only_in_their_query_are_different_files(web):
    write_records("www/getid=1", ROWS[:1])
    write_records("www/getid=2", ROWS[1:])
    tfrecipes.run(input=[f"{web.url}/get?id=1", f"{web.url}/get?id=2"], output="out", shards=1)
    assert sorted(record["label"] for record in records("out")) == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("url", "stored", "shown"),
    [
        ("https://me:pw@host/a.jpg?x=1/b.png", "https://host/a.jpg", "https://***@host/a.jpg?***"),
        ("https://token@host/a.jpg?token", "https://host/a.jpg", "https://***@host/a.jpg?***"),
        ("sftp://me:p@ss@host/a.jpg", "sftp://host/a.jpg", "sftp://***@host/a.jpg"),
        ("s3://bucket/wh?t/a.jpg", "s3://bucket/wh?t/a.jpg", "s3://bucket/wh?t/a.jpg"),
        ("/me:pw@why?x=1/a.jpg", "/me:pw@why?x=1/a.jpg", "/me:pw@why?x=1/a.jpg"),
    ],
)
def test_credentials_are_told_from_the_address(url, stored, shown):
    assert paths.without_credentials(url) == stored
    assert paths.name(url) == "a.jpg"
    assert redact(f"{url}: no such file") == f"{shown}: no such file"


def test_a_table_of_signed_urls_gives_names_without_signatures(web):
    for name, row in zip(("a.jpg", "getid=1", "getid=2"), ROWS, strict=True):
        save(f"www/{name}", row["image"])
    web.accepts = lambda path, query, _: query != "expired"
    cells = ["a.jpg?sig=SECRET", "get?id=1", "get?id=2", "b.jpg?expired"]
    save("in/t.csv", "image,label\n" + "".join(f"{web.url}/{cell},cat\n" for cell in cells))
    job = {"reader": {"plugin": "csv", "image": "image"}, "shuffle": False, "on_error": "skip"}
    tfrecipes.run(input="in/t.csv", output="out", **job)
    names = [record["image/filename"][0].decode() for record in records("out")]
    assert names[0] == f"{web.url}/a.jpg"
    assert len(set(names)) == 3
    assert [record["image/encoded"][0] for record in records("out")] == [r["image"] for r in ROWS]
    assert "HTTP 403" in rejects("out")[0]["reason"]
    assert files_that_mention("SECRET") + files_that_mention("?expired") == []


def test_a_table_of_dead_urls_is_read_from_the_images_beside_it(web):
    web.failures += 99 * [503]
    for n, row in enumerate(ROWS):
        save(f"in/{n}.jpg", row["image"])
    save("in/t.csv", "image,label\n" + "".join(f"{web.url}/{n}.jpg,cat\n" for n in range(3)))
    assert tfrecipes.run(input="in", output="out", reader="csv").records == 3
    assert len(web.failures) > 99 - 3 * 4  # it does not wait for the server for every row


def test_rows_that_are_signed_again_are_the_same_rows(web):
    save("www/a.jpg", ROWS[0]["image"])
    for signature in ("SECRET1", "SECRET2"):
        assert tfrecipes.write([{"image": f"{web.url}/a.jpg?s={signature}"}], "out").records == 1
    assert files_that_mention("SECRET") == []


def test_a_zip_too_short_for_its_directory_is_damaged(web):
    save("www/a.zip", "PK")
    with pytest.raises(DataError, match="damaged archive"):
        tfrecipes.run(input=f"{web.url}/a.zip", output="out", reader="image_folder")


def test_a_pickled_file_keeps_its_query():
    file = File("https://host/a", 1, "v1", query="?SECRET")
    assert pickle.loads(pickle.dumps(file)) == file
    assert "SECRET" not in repr(file)


# Files that are replaced


@pytest.mark.parametrize("header", ["ETag", "Last-Modified"])
@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("content", ["SAME SIZE", "x"])
def test_a_replaced_file_on_a_web_server_is_noticed(web, header, ranges, content):
    web.version_header, web.ranges = header, ranges
    save("www/a", "same size")
    file = File.at(f"{web.url}/a")
    save("www/a", content)
    for read in (file.read, lambda: file.read(2, 3), lambda: file.open().read()):
        with pytest.raises(FileChangedError):
            read()


def test_a_file_without_any_version_is_known_by_its_content(web, monkeypatch):
    web.version_header = None
    save("www/a", "first")
    first = File.at(f"{web.url}/a")
    save("www/a", "other")
    assert File.at(f"{web.url}/a").stamp != first.stamp
    assert first.read(1, 2) == b"ir"
    monkeypatch.setattr("tfrecipes.storage.local._default_scratch_folder", lambda: "another_host")
    with pytest.raises(FileChangedError):
        first.read()


@pytest.mark.parametrize("field", ["etag", "blob_id", "some_unknown_field"])
def test_an_update_notices_a_change_of_the_same_size(mirror, field):
    mirror.version_field = field
    for label in (1, 2):
        write_records("bucket/train-0", [{**ROWS[0], "label": label}])
        tfrecipes.run(input="mirror://bucket", output="out", update=label == 2)
        assert [record["label"] for record in records("out")] == [[label]]


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_dataset_never_mixes_two_versions_of_a_shard(web, container):
    data = tfrecipes.Dataset(f"{web.url}/{write_shard(container, [1, 2, 3])}")
    assert data[0]["label"] == 1
    write_shard(container, [4, 5, 6])
    if container in ("parquet", "arrayrecord"):  # the row group, or the file, has been fetched
        assert data[2]["label"] == 3
    else:
        with pytest.raises(DataError, match="changed"):
            data[2]


def test_a_job_notices_a_shard_that_is_replaced_while_it_runs(mirror):
    def replace_input(sample):
        write_records("bucket/train-1", [{**ROWS[0], "label": 2}])
        return sample

    for number in (0, 1):
        write_records(f"bucket/train-{number}", [{**ROWS[0], "label": number}])
    job = {"shards": 2, "shuffle": False, "transforms": [replace_input]}
    with pytest.raises(DataError, match=r"train-1.*changed"):
        tfrecipes.run(input="mirror://bucket", output="out", **job)


# The cost of reading


def test_a_stream_reads_far_ahead_only_while_it_moves_forward(mirror):
    content = random.Random(0).randbytes(8 * 2**20)
    save("bucket/a", content)
    with File.at("mirror://bucket/a").open() as stream:
        for offset in (7_000_000, 10, 4_000_000):
            stream.seek(offset)
            assert stream.read(100) == content[offset : offset + 100]
        assert sum(mirror.sent) < 300_000
        mirror.sent.clear()
        stream.seek(0)
        assert b"".join(iter(lambda: stream.read(5000), b"")) == content
    assert sum(mirror.sent) == len(content)
    assert len(mirror.sent) < 12


def test_a_parquet_file_is_fetched_once_to_sample_and_once_to_convert(mirror):
    noise = np.random.default_rng(0).integers(0, 256, (20, 200, 200, 3), np.uint8)
    rows = [{"image": encode(pixels, "PNG")} for pixels in noise]
    size = tfrecipes.write(rows, "bucket", container="parquet").bytes
    assert tfrecipes.run(input="mirror://bucket", output="out").records == 20
    assert sum(mirror.sent) < 2.3 * size


def test_a_glob_keeps_the_account_that_the_store_drops(mirror):
    write_records("bucket/set/train-0", ROWS)
    url = "mirror://bucket@account/set/train-"
    assert tfrecipes.Input(f"{url}*").paths == [f"{url}0"]


# S3


def test_an_s3_read_is_one_request_that_notices_a_replaced_object(s3, caplog):
    s3.pipe("bucket/a", b"same size")
    file = File.at("s3://bucket/a")
    with caplog.at_level(logging.DEBUG, "s3fs"):
        assert (file.read(), file.read(5, 2)) == (b"same size", b"si")
    calls = [message.split()[1] for message in caplog.messages if message.startswith("CALL:")]
    assert calls == ["get_object", "get_object"]
    for content in (b"SAME SIZE", b"x"):
        s3.pipe("bucket/a", content)
        for read in (file.read, lambda: file.read(5, 2)):
            with pytest.raises(FileChangedError):
                read()


def test_the_hint_for_a_requester_pays_bucket_works(web, monkeypatch):
    save("www/bucket/a", "content")
    web.accepts = lambda path, query, headers: headers["x-amz-request-payer"] == "requester"
    settings = {"endpoint_url": web.url, "key": "made-up", "secret": "made-up"}
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    with pytest.raises(ForbiddenError, match="FSSPEC_S3_REQUESTER_PAYS=true"):
        remote.read("s3://bucket/a")
    fsspec.config.set_conf_env(fsspec.config.conf, {"FSSPEC_S3_REQUESTER_PAYS": "true"})
    assert remote.read("s3://bucket/a") == b"content"


def test_a_local_dataset_merges_with_one_on_s3(s3):
    write_shard("tfrecord", ["cat", "cat"], "local")
    tfrecipes.write([{**ROWS[1], "label": "dog"}], "s3://bucket/remote")
    tfrecipes.run("merge", input=["local", "s3://bucket/remote"], output="out")
    assert sorted(record["image/class/label"] for record in records("out")) == [[0], [0], [1]]


def test_a_bracketed_folder_of_a_bucket_is_taken_literally(s3):
    s3.pipe("bucket/rec[v2]/train-0", write_records("train-0", ROWS).read_bytes())
    assert tfrecipes.run(input="s3://bucket/rec[v2]/train-*", output="out").records == 3


def test_a_shard_given_in_full_needs_no_right_to_list(s3, monkeypatch):
    s3.pipe("bucket/d/train-0", write_records("train-0", ROWS).read_bytes())
    call = remote._with_retries

    def only_that_object(url, action):
        if not url.endswith("/train-0"):
            raise ForbiddenError(f"{url}: Access Denied")
        return call(url, action)

    monkeypatch.setattr(remote, "_with_retries", only_that_object)
    result = tfrecipes.run(input="s3://bucket/d/train-0", output="out")
    assert result.records == 3
    assert "may not be listed" in " ".join(result.warnings)
