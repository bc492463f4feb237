"""The engine's decisions, tested directly: reuse, the journal, matching and stratifying."""

import itertools
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from crashes import killed_at
from helpers import save

from tfrecipes import Image, Sample
from tfrecipes.engine.code_hash import is_self_contained
from tfrecipes.engine.identity import Matcher, SampleIdentity, identify_sample
from tfrecipes.engine.output.commit import Journal, apply_journal, finish_journals
from tfrecipes.engine.output.folder import OutputFolder
from tfrecipes.engine.output.ledger import WRITTEN, LedgerRow
from tfrecipes.engine.output.reuse import ExistingShards, WriteRequest, plan_writes
from tfrecipes.engine.planning.splits import stratify
from tfrecipes.engine.previous import OldSample
from tfrecipes.engine.update import NewSample, match_samples
from tfrecipes.model.records.features import Bytes, Ints

PLANNED = {"a": "1", "b": "2"}
FINISHED = ExistingShards(PLANNED, has_manifest=True, is_finished=True)
CHANGED = replace(FINISHED, shards={"a": "1", "b": "old"})
REPAIRED = replace(CHANGED, only_rejected_inputs_changed=lambda: True)
OTHER_JOB = replace(FINISHED, shards={"a": "old", "c": "old"}, is_same_job=False)
PLAIN, OVERWRITE = WriteRequest(), WriteRequest(overwrite=True)
IN_PLACE, FROM_ELSEWHERE = WriteRequest(update="in place"), WriteRequest(update="from elsewhere")

# What exists, what is asked, and then: where shards are written, and which are reused from where.
WRITES = {
    "empty folder": (ExistingShards(), PLAIN, "folder", "", ""),
    "interrupted": (ExistingShards({"a": "1"}), PLAIN, "folder", "a", ""),
    "interrupted, input changed": (ExistingShards({"a": "1", "b": "old"}), PLAIN, "stage", "a", ""),
    "interrupted first overwrite": (ExistingShards({"a": "1"}), OVERWRITE, "folder", "a", ""),
    "beside another split": (ExistingShards(has_manifest=True), PLAIN, "stage", "", ""),
    "finished": (FINISHED, PLAIN, "stage", "ab", ""),
    "overwrite": (FINISHED, OVERWRITE, "stage", "", ""),
    "overwrite another job": (OTHER_JOB, OVERWRITE, "stage", "", ""),
    "interrupted overwrite": (
        replace(FINISHED, staged={"a": "1", "b": "old"}),
        OVERWRITE,
        "stage",
        "",
        "a",
    ),
    "overwrite just published": (
        FINISHED,
        replace(OVERWRITE, just_published=True),
        "stage",
        "ab",
        "",
    ),
    "another just published": (CHANGED, replace(OVERWRITE, just_published=True), "stage", "", ""),
    "update": (CHANGED, IN_PLACE, "stage", "a", ""),
    "update with other settings": (OTHER_JOB, IN_PLACE, "stage", "", ""),
    "untracked inputs": (FINISHED, replace(IN_PLACE, has_untracked_inputs=True), "stage", "", ""),
    "repaired shard": (REPAIRED, WriteRequest(keeps_shards=True), "stage", "a", ""),
    "repaired, splits pinned": (REPAIRED, FROM_ELSEWHERE, "stage", "a", ""),
}


@pytest.mark.parametrize("case", WRITES)
def test_what_a_job_reuses_and_where_it_writes(case):
    existing, request, target, reused, reused_from_stage = WRITES[case]
    decision = plan_writes(existing, PLANNED, request)
    assert decision.action == "write"
    assert decision.use_stage == (target == "stage")
    assert decision.reuse == set(reused)
    assert decision.reuse_staged == set(reused_from_stage)


@pytest.mark.parametrize(
    "existing, asked, action, stale",
    [
        (CHANGED, PLAIN, "refuse", "b"),
        (CHANGED, FROM_ELSEWHERE, "refuse", "b"),
        (OTHER_JOB, PLAIN, "refuse", "ac"),
        (replace(OTHER_JOB, is_finished=False, has_manifest=False), PLAIN, "refuse", "ac"),
        (replace(REPAIRED, is_same_job=False), PLAIN, "refuse", "b"),
        (REPAIRED, PLAIN, "update", "b"),
    ],
)
def test_what_a_job_may_not_simply_replace(existing, asked, action, stale):
    decision = plan_writes(existing, PLANNED, asked)
    assert (decision.action, decision.stale) == (action, set(stale))


def test_a_journal_killed_at_any_step_is_finished_and_shows_no_manifest_meanwhile():
    def visible(root):
        return {path.name: path.read_text() for path in root.iterdir() if path.is_file()}

    old = {"manifest.json": "old", "gone": "old", "shard": "old"}
    new = {"manifest.json": "new", "labels.txt": "new", "shard": "new"}
    journal = Journal(["gone"], ["shard"], {"manifest.json": "new", "labels.txt": "new"})
    for step in itertools.count(1):  # step 0 is the journal itself
        root = Path(f"out{step}").resolve()
        for name, text in {**old, ".tfrecipes/staged/shard": "new"}.items():
            save(root / name, text)
        folder = OutputFolder(str(root), str(Path.cwd()))
        with killed_at(step) as killed:
            apply_journal(folder, journal)
        assert visible(root) in (old, new) or "manifest.json" not in visible(root)
        assert finish_journals(folder) == bool(killed)
        assert visible(root) == new
        if not killed:
            break
    assert step == 7


def test_the_matcher_pairs_equal_keys_in_order_and_only_once():
    matcher = Matcher(["a1", "b1", "a2", "c1"], ["b2", "a3", "a4", "a5"])
    pairs = matcher.pair_by(lambda old: old[0], lambda new: new[0])
    assert pairs == [("b1", "b2"), ("a1", "a3"), ("a2", "a4")]
    assert (matcher.old, matcher.new) == (["c1"], ["a5"])


def test_the_matcher_pairs_neither_missing_keys_nor_keys_that_only_hash_alike():
    assert hash(-1) == hash(-2)
    assert Matcher([None, -1], [None, -2]).pair_by(lambda key: key, lambda key: key) == []


# An old sample has the key "row 0", the name "a", the image "I" and the content "C".
@pytest.mark.parametrize(
    "key, is_file, identity, expected",
    [
        ("row 5", False, ("a", "I", "C"), "reusable"),
        ("row 5", False, ("b", "I", "other"), "changed"),
        ("row 5", False, ("a", "other", "other"), "changed"),
        ("row 0", False, (None, "other", "other"), None),
        ("row 0", False, (), None),
        ("row 0", True, (), "changed"),
    ],
)
def test_a_sample_is_matched_by_content_image_or_name_but_not_by_position(
    key, is_file, identity, expected
):
    old = OldSample(LedgerRow("row 0", 1, WRITTEN, SampleIdentity("a", "I", "C")), "train")
    new = NewSample(0, key, is_file, [SampleIdentity(*identity)])
    match = match_samples(Matcher([old], [new])).get(0)
    assert (match and ("reusable" if match.reusable_as else "changed")) == expected


def test_an_equal_checksum_of_release_0_2_0_matches_but_proves_nothing():
    checksums = SampleIdentity(None, 11, 22)
    old = OldSample(LedgerRow("row 0", 1, WRITTEN, checksums), "train")
    new = NewSample(0, "row 1", False, [SampleIdentity(None, "I", "C"), checksums])
    assert match_samples(Matcher([old], [new])) == {0: (old, True, None)}


def test_the_digest_covers_everything_that_a_record_is_made_of():
    data = np.arange(48, dtype=np.uint8)
    base = Sample(Image.from_array(data.reshape(8, 6)), "a", 0, "cat", {"age": Ints()})
    same_crc = data.copy()
    same_crc[:5] ^= np.array([0xF1, 0x76, 0xEC, 0x05, 0x01], np.uint8)
    arrays = data.reshape(6, 8), data.reshape(8, 6).view(np.int8), same_crc.reshape(8, 6)
    variants = [
        base,
        *(base.replace(image=Image.from_array(array)) for array in arrays),
        base.replace(label=1),
        base.replace(features={"age": Bytes()}),
        base.replace(masks={"mask": base.image}),
        base.replace(origin={"left": "by a reader"}),
    ]
    assert len({identify_sample(sample, {}).content for sample in variants}) == len(variants)
    assert identify_sample(base, {0: "cat"}) != identify_sample(base, {0: "dog"})
    assert identify_sample(base.replace(), {}) == identify_sample(base, {})


@pytest.mark.parametrize(
    "code, expected",
    [
        ("SIZE = 8\ndef f(s): return s.resize((SIZE, max(SIZE, 2)))", True),
        ("import tfrecipes\ndef f(s): raise tfrecipes.Drop('no')", True),
        ("def f(s): return open('sizes.txt').read()", False),
        ("def f(s):\n    import sizes", False),
        ("import os\ndef f(s): return os.environ['SIZE']", False),
        ("from os import getenv\ndef g(): return getenv('SIZE')\ndef f(s): return g()", False),
        ("from pathlib import Path\nP = Path('x')\ndef f(s): return P.read_text()", False),
        ("import argparse\nA = argparse.Namespace(a=1)\ndef f(s): return vars(A)", False),
    ],
)
def test_code_that_can_read_untracked_values_is_not_self_contained(code, expected):
    scope = {"__name__": "__main__"}
    exec(code, scope)
    assert is_self_contained(scope["f"]) == expected


SHARES = {"train": 0.7, "validation": 0.2, "test": 0.1}


@pytest.mark.parametrize("seed", range(20))
def test_each_class_is_divided_by_the_shares_to_within_one_sample(seed):
    labels = random.Random(seed).choices(range(5), k=200)
    drawn = stratify(labels, list(map(str, range(200))), SHARES, seed, {})
    counts = Counter(zip(labels, drawn, strict=True))
    for label, split in itertools.product(range(5), SHARES):
        assert abs(counts[label, split] - SHARES[split] * labels.count(label)) < 1


@pytest.mark.parametrize("seed", range(20))
def test_groups_stay_whole_and_follow_their_fixed_samples(seed):
    rng = random.Random(seed)
    groups = [str(rng.randrange(30)) for _ in range(100)]
    drawn = stratify(rng.choices("ab", k=100), groups, SHARES, seed, {0: "retired"})
    assert len(set(zip(groups, drawn, strict=True))) == len(set(groups))
    assert drawn[0] == "retired"


def test_new_samples_fill_what_the_fixed_ones_leave_of_the_shares():
    fixed = dict.fromkeys(range(7), "train")
    drawn = stratify([0] * 10, list("abcdefghij"), SHARES, 0, fixed)
    assert sorted(drawn[7:]) == ["test", "validation", "validation"]
