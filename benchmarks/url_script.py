"""A list of URLs to tars of resized photos, with 64 urllib threads and OpenCV on each core.

python -m benchmarks.url_script LIST OUTPUT
"""

import csv
import hashlib
import io
import json
import os
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from benchmarks.scripts import with_opencv

THREADS = 64


def write_tar(rows: list[dict[str, str]], path: Path) -> None:
    opener = build_opener(ProxyHandler({}))

    def fetch(row: dict[str, str]) -> bytes:
        with opener.open(row["url"], timeout=20) as response:
            return bytes(response.read())

    with ThreadPoolExecutor(THREADS) as threads, tarfile.open(path, "w") as tar:
        for number, (row, data) in enumerate(zip(rows, threads.map(fetch, rows), strict=True)):
            image, height, width = with_opencv(data, enlarge=False)
            facts = {"sha256": hashlib.sha256(data).hexdigest(), "height": height, "width": width}
            texts = {"txt": row["caption"], "json": json.dumps(row | facts)}
            members = {"jpg": image} | {suffix: text.encode() for suffix, text in texts.items()}
            for suffix, content in members.items():
                member = tarfile.TarInfo(f"{path.stem}{number:06d}.{suffix}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))


if __name__ == "__main__":
    with open(sys.argv[1], newline="") as table:
        listed, output = list(csv.DictReader(table)), Path(sys.argv[2])
    output.mkdir()
    cores = len(os.sched_getaffinity(0))
    with get_context("fork").Pool(cores) as pool:
        pool.starmap(write_tar, [(listed[n::cores], output / f"{n}.tar") for n in range(cores)], 1)
