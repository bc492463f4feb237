"""Sweeps, dry runs and budgets."""

import json
import re
import shlex
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    cli,
    decode,
    encode,
    imagenet_record,
    imagenet_shards,
    manifest,
    picture,
    records,
    save,
    shard_bytes,
    write_records,
)
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import tfrecipes
from tfrecipes import ConfigError
from tfrecipes.imaging import metrics

SWEEP = ["-m", "+recipe=imagenet_resize", "resize.size=48", "input=in", "output=sweep"]


def jobs(folder="sweep"):
    return {job["name"]: job for job in json.loads(Path(folder, "sweep.json").read_text())["jobs"]}


@pytest.mark.parametrize("shape", [(40, 50, 3), (600, 30, 1), (7, 7, 3)])
def test_psnr_and_ssim_are_scikit_images(shape):
    reference = picture(*shape[:2])[..., : shape[2]].copy()
    worse = decode(encode(reference.squeeze(), quality=30))
    assert metrics.psnr(reference, worse) == pytest.approx(
        peak_signal_noise_ratio(reference, worse)
    )
    assert metrics.ssim(reference, worse) == pytest.approx(
        structural_similarity(reference, worse, channel_axis=2)
    )


def test_a_sweep_writes_each_job_once_measures_it_and_resumes():
    imagenet_shards(shards=1)
    output = cli(*SWEEP, "quality=range(30,91,60)", "format=jpeg,png").stdout
    found = jobs()
    low, high, png = (
        found[f"quality={q},format={f}"] for q, f in [(30, "jpeg"), (90, "jpeg"), (30, "png")]
    )
    assert (
        found["quality=90,format=png"]["same_as"] == png["name"]
        and not Path("sweep/quality=90,format=png").exists()
    )
    assert low["bytes"] < high["bytes"] < png["bytes"] == manifest(png["output"])["bytes"]
    assert (
        low["pareto"]
        and high["pareto"]
        and png["ssim"]["worst"] == 1
        and "only at one resolution" in output
    )
    pairs = zip(records(png["output"]), records(low["output"]), strict=True)
    scores = [
        peak_signal_noise_ratio(*(decode(r["image/encoded"][0]) for r in pair)) for pair in pairs
    ]
    assert low["psnr"] == pytest.approx({"mean": np.mean(scores), "worst": min(scores)})
    assert "finished earlier" in cli(*shlex.split(low["command"])[1:]).stdout
    stamps = {path: path.stat().st_mtime_ns for path in Path("sweep").glob("*/train-*")}
    cli(*SWEEP, "quality=30,90", "format=jpeg,png")
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps} and len(stamps) == 3


@pytest.mark.parametrize("launcher", ["basic", "joblib"])
def test_failing_jobs_do_not_stop_the_others(launcher):
    imagenet_shards(shards=1)
    save("sweep/quality=20/manifest.json", "{}")
    error = cli(*SWEEP, "quality=0,20,40,60", f"hydra/launcher={launcher}", status=1).stderr
    assert [job["status"] for job in jobs().values()] == ["failed", "failed", "done", "done"]
    assert (
        "[quality=0] quality runs from 1 to 100" in error
        and manifest("sweep/quality=60")["records"] == 8
    )
    assert {path.name for path in Path().iterdir()} == {"in", "sweep"}


def test_the_page_is_self_contained_and_names_stay_text():
    nasty = "<script>alert(1)</script><img src=x>"
    write_records("in/train-0", [imagenet_record(encode(picture()), **{"image/filename": nasty})])
    shutil.copytree("in", "<b>in")
    cli(*SWEEP, "input=in,<b>in", "dry_run=true")
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(Path("sweep/sweep.html").read_text())
    assert nasty in "".join(texts) and "input=<b>in" in "".join(texts)
    assert "script" not in dict(tags) and "svg" in dict(tags)
    assert all(a["src"].startswith("data:") for _, a in tags if "src" in a or "href" in a)
    assert not list(Path("sweep").glob("*/train-*"))


def test_a_sweep_over_codecs_runs_on_the_demo_set():
    assert (
        "demo set"
        in cli("+recipe=imagenet_resize", "codec=pil,opencv,tf,vips", "--multirun").stdout
    )
    scores = [job["psnr"]["mean"] for job in jobs("tfrecipes-out/imagenet_resize").values()]
    assert len(scores) == 4 and max(scores) - min(scores) < 0.3


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Small images first and large ones last, so that a sample of the start would mislead."""
    folder, rng = tmp_path_factory.mktemp("uneven"), np.random.default_rng(0)
    for shard in range(4):
        sides = 24 + rng.integers(25 * shard, 25 * shard + 25, 600)
        images = [encode(picture(side, side, n)) for n, side in enumerate(sides)]
        write_records(folder / f"train-{shard}", [{"image": data} for data in images])
    return folder


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_dry_run_projects_the_real_size(uneven, compression):
    job = {"input": uneven, "output": "out", "quality": 60, "compression": compression}
    dry = tfrecipes.run(dry_run=True, sample=200, **job)
    assert not Path("out").exists() and dry.records == 2400
    assert dry.bytes == pytest.approx(tfrecipes.run(**job).bytes, rel=0.05)


def test_a_dry_run_warns_of_a_small_disk(uneven, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert "disk is too small" in tfrecipes.run(input=uneven, dry_run=True).warnings[0]


def test_a_budget_is_met_printed_and_recorded(uneven):
    said = cli(f"input={uneven}", "output=out", "budget=4MB").stderr
    quality = manifest("out")["config"]["quality"]
    assert (
        re.search(rf"quality={quality} is the highest", said)
        and 3.6e6 < manifest("out")["bytes"] <= 4e6
    )
    tfrecipes.run(input=uneven, output="same", quality=quality)
    assert shard_bytes("same") == shard_bytes("out")
    with pytest.raises(ConfigError, match="no quality fits"):
        tfrecipes.run(input=uneven, output="none", budget="100kB")
    assert not Path("none").exists()
