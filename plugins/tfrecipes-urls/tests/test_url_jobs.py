import gzip
import hashlib
import json
import os
import socket
import subprocess
import sys
import tarfile
import threading
import time
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from pyarrow import parquet

import tfrecipes
from tfrecipes import ConfigError, DataError, Error


def write_list(urls, path="list.csv", **columns):
    rows = zip(urls, *columns.values(), strict=True)
    lines = [["url", *columns], *([f'"{cell}"' for cell in row] for row in rows)]
    Path(path).write_text("".join(",".join(line) + "\n" for line in lines))


def images(server, count, query=""):
    return [f"{server.url}/image/{number}.jpg{query}" for number in range(count)]


def run(input="list.csv", output="out", reader=(), **settings):
    reader = {"allow": ["127.0.0.1"], **dict(reader)}
    return tfrecipes.run(input=input, output=output, reader=reader, **settings)


def text(value):
    return value.decode() if isinstance(value, bytes) else value


def by_url(folder="out", split=None):
    return {text(example["url"]): example for example in tfrecipes.Dataset(folder, split)}


def rejects(folder="out"):
    lines = Path(folder, "rejects.jsonl").read_text().splitlines()
    return {reject["url"]: reject for reject in map(json.loads, lines)}


def shards(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("train-*")}


def test_each_kind_of_answer_gives_its_record_or_its_reason(server):
    good, wrong = hashlib.md5(server.picture(2)).hexdigest(), "0" * 64
    expected = {  # the reason, whether it is temporary, and the number of requests
        "/image/1": (None, None, 1),
        "/image/2": (None, None, 1),
        "/image/3": ("the download does not have the listed checksum", False, 1),
        "/status/404": ("HTTP 404 Not Found", False, 1),
        "/status/429?fail=1": (None, None, 2),
        "/status/503?fail=2": (None, None, 3),
        "/status/500": ("HTTP 500 Internal Server Error", True, 3),
        "/html/0": ("a web page, not an image", False, 1),
        "/redirect/0": ("more than 8 redirects", False, 9),
        "/redirect/1?Location=/image/4": (None, None, 1),
        "/redirect/2?Location=ftp:x": ("not a valid http or https URL", False, 1),
        "/drip/0": ("no complete answer within 1 s", True, 3),
        "/endless/0": ("the download is over 100,000 bytes", False, 1),
        "/image/5?X-Robots-Tag=noai": ("opts out with X-Robots-Tag: noai", False, 1),
    }
    digests = ["", good, wrong] + [""] * 11
    write_list([server.url + path for path in expected], digest=digests)
    result = run(reader={"timeout": 1, "checksum": "digest", "max_bytes": 100_000})
    written, rejected = by_url(), rejects()
    assert (result.records, result.rejected) == (5, 9)
    for path, (reason, is_temporary, requests) in expected.items():
        assert server.requests[path.partition("?")[0]] == requests, path
        if reason is None:
            assert server.url + path in written
        else:
            assert reason in rejected[server.url + path]["reason"]
            assert rejected[server.url + path]["temporary"] is is_temporary
    sha256 = written[f"{server.url}/image/1"]["sha256"]
    assert text(sha256) == hashlib.sha256(server.picture(1)).hexdigest()
    assert result.input_bytes == sum(len(server.picture(n)) for n in (1, 2, 429, 503, 4))
    assert server.log[0][3]["User-Agent"].startswith(f"tfrecipes/{tfrecipes.__version__}")


def test_a_private_address_is_refused_until_it_is_allowed(server):
    write_list(images(server, 2))
    with pytest.raises(DataError, match="the address is not public"):
        run(reader={"allow": []})
    assert not server.requests
    assert run().records == 2


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a second loopback address")
def test_a_redirect_to_an_address_that_is_not_allowed_is_refused(server, start_server):
    other = start_server("127.0.0.2")
    redirect = f"{server.url}/redirect/0?Location={other.url}/image/0"
    write_list([redirect, *images(server, 1)])
    run()
    assert rejects()[redirect]["reason"] == "the address is not public, nor in reader.allow"
    assert not other.requests


def test_names_are_looked_up_once_and_judged_by_their_addresses(server, monkeypatch):
    lookups = Counter()

    def look_up(host, port, *details, **more):  # in place of the system's, so nothing is asked
        lookups[host] += 1
        if host != "good.test":
            code = socket.EAI_NONAME if host == "gone.test" else socket.EAI_AGAIN
            raise socket.gaierror(code, "")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    hosts = ["good.test"] * 3 + ["gone.test"] * 3 + ["busy.test"]
    write_list([f"http://{host}:{server.server_port}/image/{n}" for n, host in enumerate(hosts)])
    assert run().records == 3
    assert (lookups["good.test"], lookups["gone.test"]) == (1, 1)
    assert Counter((r["reason"], r["temporary"]) for r in rejects().values()) == {
        ("the host name does not exist", False): 3,
        ("the look-up of the host failed", True): 1,
    }
    with pytest.raises(DataError, match="every sample was rejected"):
        run(output="refused", reader={"allow": []})
    assert server.requests.total() == 3


@pytest.mark.parametrize("container", ["tfrecord", "webdataset", "parquet"])
def test_a_second_run_retries_only_temporary_failures(server, container):
    flaky, missing = f"{server.url}/status/503?fail=1", f"{server.url}/status/404"
    write_list([*images(server, 6), flaky, missing], score=range(8))
    settings = {"container": container, "shards": 2, "select": {"where": "score != 1"}}
    first = run(reader={"retries": 0}, **settings)
    assert "1 download may succeed later" in first.warnings[-1]
    server.requests.clear()
    server.requests["/status/503"] = 1
    second = run(reader={"timeout": 5}, **settings)
    assert server.requests == {"/status/503": 2}
    assert (second.records, second.rejected) == (6, 2)
    fresh = run(output="fresh", **settings)
    assert shards("out") == shards("fresh")
    assert rejects("out") == rejects("fresh")
    assert second.input_bytes == fresh.input_bytes


def test_a_retry_keeps_every_tile_of_the_finished_downloads(server):
    write_list([*images(server, 3), f"{server.url}/status/503?fail=1"])
    first = run(reader={"retries": 0}, tile={"size": 16})
    server.requests.clear()
    server.requests["/status/503"] = 1
    assert run(tile={"size": 16}).records > first.records > 3
    assert server.requests == {"/status/503": 2}
    run(output="fresh", tile={"size": 16})
    assert shards("out") == shards("fresh")


def test_an_update_fetches_only_new_rows_and_keeps_splits(server):
    urls = [f"{server.url}/status/404", *images(server, 12)]
    write_list(urls[:9])
    run(splits={"train": 0.5, "validation": 0.5}, resize={"size": 16}, reader={"timeout": 9})
    before = by_url(split="validation").keys()
    write_list(reversed(urls))
    assert run(update=True, reader={"timeout": 5}).records == 12
    assert {len(example["image"]) for example in by_url(split="train").values()} == {16}
    assert set(server.requests.values()) == {1}
    assert before <= by_url(split="validation").keys()


def test_a_killed_job_is_finished_without_fetching_finished_shards_again(server):
    write_list([*images(server, 3), f"{server.url}/status/500", f"{server.url}/held/9"])
    settings = ["input=list.csv", "output=out", "shards=3", "shuffle=false", "workers=1"]
    command = [sys.executable, "-m", "tfrecipes", *settings, "reader.allow=[127.0.0.1]"]
    with subprocess.Popen([*command, "reader.retries=0"]) as process:
        try:
            while len(shards("out")) < 2 or not server.requests["/held/9"]:
                assert process.poll() is None
                time.sleep(0.01)
        finally:
            process.kill()
    server.requests.clear()
    server.release.set()
    result = run(shards=3, shuffle=False)
    assert server.requests == {"/held/9": 1}
    assert (result.records, result.rejected, result.reused) == (4, 1, 2)


def test_two_ranks_give_the_shards_of_one_however_the_answers_are_timed(server):
    urls = [f"{url}?wait={n % 4 / 50}" for n, url in enumerate(images(server, 20))]
    write_list([*urls, f"{server.url}/status/404"])
    settings = {"shards": 4, "resize": {"size": 16}, "container": "webdataset"}
    for rank in (1, 0):
        run(rank=rank, world_size=2, **settings)
    assert set(server.requests.values()) == {1}
    run(output="one", reader={"per_host": 1}, **settings)
    assert len(shards("one")) == 4
    assert shards("out") == shards("one")
    assert rejects("out") == rejects("one")


@pytest.mark.parametrize("limit", ["per_host", "connections"])
def test_a_limit_holds_across_workers_and_connections_are_reused(server, limit):
    write_list([*images(server, 40, "?wait=0.05")] * 2)
    assert run(workers=3, reader={limit: 2}).records == 80
    assert server.most_open == 2
    assert set(server.requests.values()) == {1}
    assert len({client for _, _, client, _ in server.log}) <= 6


def test_an_image_that_crashes_its_worker_is_the_only_one_lost(server):
    def crash(sample):
        return os._exit(9) if sample.image.size[1] == 42 else sample

    write_list(images(server, 4))
    assert run(workers=2, transforms=[crash]).records == 3
    assert "crashes the worker" in rejects()[f"{server.url}/image/2.jpg"]["reason"]


def test_retry_after_pauses_the_whole_host(server):
    write_list([f"{server.url}/status/429?fail=1&Retry-After=1", *images(server, 2)])
    assert run(shuffle=False, reader={"per_host": 1}).records == 3
    (_, refused_at, *_), (_, next_at, *_) = server.log[:2]
    assert next_at - refused_at >= 0.9


def test_a_slow_host_does_not_hold_up_another(server, start_server, monkeypatch):
    monkeypatch.setattr("tfrecipes_urls.batch._MAX_IN_MEMORY", 2000)  # the rest waits on disk
    slow = start_server()
    write_list([*(f"{slow.url}/held/{n}" for n in range(10)), *images(server, 30)])

    def release_when_the_other_is_done():
        while server.requests.total() < 30 and not slow.release.wait(0.01):
            pass
        slow.release.set()

    threading.Thread(target=release_when_the_other_is_done, daemon=True).start()
    assert run(shuffle=False, reader={"connections": 4, "per_host": 2, "retries": 0}).records == 40


def test_a_host_that_only_stalls_is_given_up(server):
    write_list([*(f"{server.url}/held/{n}" for n in range(150))])
    with pytest.raises(DataError, match="every sample was rejected"):
        run(reader={"timeout": 0.05, "retries": 0})
    assert server.requests.total() <= 32
    assert "the host has stopped answering" in {r["reason"] for r in rejects().values()}


def test_a_job_in_which_nearly_everything_fails_stops_early(server):
    write_list([f"{server.url}/status/403/{n}" for n in range(400)])
    with pytest.raises(Error, match=r"only 0 of 200 downloads .*HTTP 403 Forbidden \(200\)"):
        run(shards=2)
    assert not shards("out")


def test_an_image_that_many_urls_give_is_reported(server):
    same = [f"{server.url}/image/7?id={n}" for n in range(10)]
    write_list([*same, *[f"{server.url}/image/99"] * 12, *images(server, 5)])
    (warning,) = run().warnings
    assert warning.startswith("10 records have the same image, which is likely a placeholder")


def test_a_condition_on_columns_is_applied_before_the_request(server):
    write_list(images(server, 4), score=[0.1, 0.9, "", 0.9], language=["en", "en", "en", "de"])
    run(resize={"size": 16}, select={"where": 'width > 1 and score > 0.5 and language == "en"'})
    assert server.requests == {"/image/1.jpg": 1}
    assert [r["reason"] for r in rejects().values()] == ["select.where is not met"] * 3


def test_a_dry_run_fetches_only_its_sample(server):
    write_list(images(server, 50))
    assert run(dry_run=True, sample=5, container="parquet").records == 50
    assert list(server.requests.values()) == [1] * 5


@pytest.mark.parametrize(
    ("settings", "records"),
    [
        ({"transforms": ["dedupe"]}, 8),
        ({"budget": "1MB", "format": "jpeg"}, 9),
        ({"filter": {"max_size": 43}, "container": "parquet"}, 5),
        ({"select": {"classes": ["dog"]}}, 3),
        ({"splits": {"train": 0.5, "test": 0.5}, "group": "site"}, 9),
        ({"splits": {"train": 0.5, "test": 0.5}, "group": "sha256"}, 9),
        pytest.param(
            {"container": "arrayrecord"},
            9,
            marks=pytest.mark.skipif(not find_spec("array_record"), reason="it is not installed"),
        ),
    ],
)
def test_other_features_work_and_fetch_each_url_once(server, settings, records):
    urls = [*images(server, 8), f"{server.url}/copy/0"]
    write_list(urls, label=["cat", "cat", "dog"] * 3, site=list("aabbccdde"))
    assert run(**settings).records == records
    assert set(server.requests.values()) == {1}
    if "splits" in settings:
        assert by_url(split="train") and by_url(split="test")


def test_tars_hold_each_image_as_it_came_with_its_caption(server):
    write_list([f"{server.url}/image/1", f"{server.url}/png/2"], TEXT=["a cat", "a dog"])
    result = run(container="webdataset", shuffle=False, reader={"caption": "TEXT"})
    with tarfile.open(result.shards[0]) as tar:
        members = [(Path(m.name).suffix, tar.extractfile(m).read()) for m in tar]
    assert (".jpg", server.picture(1)) in members
    assert server.picture(2, "PNG") in [data for _, data in members]
    assert [data for suffix, data in members if suffix == ".txt"] == [b"a cat", b"a dog"]


@pytest.mark.parametrize("name", ["a.tsv", "a.jsonl", "a.parquet", "a.txt", "a.txt.gz", "raw.tsv"])
def test_each_form_of_list_is_detected_and_read(server, name):
    urls = [f"{server.url}/image/{n}?crop=1,2" for n in range(3)]
    captions = ['"Big" cat', '"an open quote', "two words"]
    table = {"page": [f"{server.url}/html/0"] * 3, "URL": urls, "score": [1, 2.5, None]}
    rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    lines = {
        "a.tsv": ["page\tURL\tscore", *(f"{r['page']}\t{r['URL']}\t{r['score']}" for r in rows)],
        "a.jsonl": map(json.dumps, rows),
        "raw.tsv": map("\t".join, zip(captions, urls, strict=True)),
    }.get(name, urls)
    data = "\n".join(lines).encode()
    Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    if name == "a.parquet":
        parquet.write_table(pyarrow.table(table), name)
    assert run(name).rejected == 0
    written = by_url()
    assert sorted(written) == urls
    if name == "raw.tsv":
        assert [text(written[url]["caption"]) for url in urls] == captions
    elif "txt" not in name:
        assert [np.ravel(written[url]["score"]).tolist() for url in urls] == [[1], [2.5], []]


def test_every_row_of_a_messy_list_is_accounted_for(server):
    secret = server.url.replace("//", "//me:secret@")
    urls = [
        *images(server, 4),
        f"{secret}/image/9",
        f"{secret}/status/404",
        "",
        "file:x",
        "http://[",
    ]
    write_list(urls, note=["x"] * 9)
    result = run()
    assert (result.records, result.rejected) == (5, 4)
    assert rejects()[""]["source"].endswith("list.csv: row 8")
    stored = (path.read_bytes() for path in Path("out").rglob("*") if path.is_file())
    assert not any(b"secret" in data for data in stored)


def test_a_column_that_does_not_exist_is_refused(server):
    write_list(images(server, 1), md5=[""])
    with pytest.raises(ConfigError, match="no column mdx5"):
        run(reader={"checksum": "mdx5"})
