import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfrecipes import ClassMap, DataError, Image, Objects, Sample
from tfrecipes.model.classes import label_pairs

PETS = ClassMap({0: "cat", 1: "dog", 2: "fox"})
CRANES = {0: "crane", 1: "crane"}


def test_distinct_names_are_numbered_in_sorted_order():
    assert ClassMap.from_names(["dog", "cat", "dog"]) == {0: "cat", 1: "dog"}
    assert ClassMap.from_names(["dog", "cat"], first=1).numbers_by_name() == {"cat": 1, "dog": 2}


def test_a_number_without_a_name_is_named_after_itself():
    assert ClassMap.from_pairs([(7, None), (1, "dog"), (1, None)]) == {1: "dog", 7: "7"}


def test_a_number_with_two_names_is_refused():
    with pytest.raises(DataError, match="label 1 is called both cat and dog"):
        ClassMap.from_pairs([(1, "dog"), (1, None), (1, "cat")])


@pytest.mark.parametrize(
    ("word", "numbers"), [("crane", [1, 2]), (1, [0]), ("2", [2]), (2, [2]), ("emu", [])]
)
def test_a_class_is_found_by_name_before_number(word, numbers):
    assert ClassMap({0: "1", 1: "crane", 2: "crane"}).find(word) == numbers


def test_a_new_class_comes_after_the_highest_number():
    classes = ClassMap({9: "b", 1: "a"})
    assert classes.add("c") == 10
    assert classes[10] == "c"
    assert ClassMap().add("a", first=1) == 1


@pytest.mark.parametrize(
    ("first", "second", "merged", "numbers"),
    [
        ({}, {3: "a"}, {3: "a"}, {}),
        ({0: "b"}, {0: "a", 1: "b"}, {0: "b", 1: "a"}, {0: 1, 1: 0}),
        ({1: "a", 9: "b"}, {4: "c", 9: "b"}, {1: "a", 4: "c", 9: "b"}, {}),
        (CRANES, {0: "ant", 1: "crane", 2: "crane"}, CRANES | {2: "ant"}, {0: 2, 1: 0, 2: 1}),
    ],
)
def test_merging_matches_classes_by_name(first, second, merged, numbers):
    assert ClassMap(first).merge(second) == (merged, numbers)


MAPS = st.dictionaries(st.integers(0, 6), st.sampled_from("abcd"))


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(MAPS, MAPS)
def test_merging_moves_no_first_class_and_loses_no_second(first, second):
    merged, numbers = ClassMap(first).merge(second)
    assert first.items() <= merged.items()
    assert {old: merged[numbers.get(old, old)] for old in second} == second
    assert len({numbers.get(old, old) for old in second}) == len(second)


@pytest.mark.parametrize(
    ("targets", "classes", "numbers"),
    [
        ({2: "dog"}, {0: "cat", 1: "dog"}, {2: 1}),
        ({2: 1}, {0: "cat", 1: "dog"}, {2: 1}),
        ({2: 9}, {0: "cat", 1: "dog", 9: "fox"}, {2: 9}),
        ({1: "canid", 2: "canid"}, {0: "cat", 1: "canid"}, {2: 1}),
        ({0: "dog", 1: "cat"}, PETS, {0: 1, 1: 0}),
        ({0: 1, 1: 0}, {0: "dog", 1: "cat", 2: "fox"}, {0: 1, 1: 0}),
        ({0: "dog", 1: "wolf"}, {1: "dog", 2: "fox", 3: "wolf"}, {0: 1, 1: 3}),
    ],
)
def test_reassigning_renames_merges_and_moves_at_once(targets, classes, numbers):
    assert PETS.reassign(targets) == (classes, numbers)


def test_closing_gaps_keeps_the_order():
    assert ClassMap({9: "a", 1: "b"}).close_gaps(first=1) == ({1: "b", 2: "a"}, {9: 2})


@pytest.mark.parametrize(
    ("stored", "known", "numbers", "classes"),
    [
        ([(None, "b"), (None, "a")], {}, [2, 1], {1: "a", 2: "b"}),
        ([(3, None), (None, "cat")], {1: "cat"}, [3, 1], {1: "cat", 3: "3"}),
        ([(1, "dog"), (2, "dog")], {1: "cat"}, [1, 2], {1: "dog", 2: "dog"}),
        ([(1, "cat"), (1, "dog")], {1: "cat"}, [1, 2], {1: "cat", 2: "dog"}),
    ],
)
def test_reconciling_lets_no_number_stand_for_two_classes(stored, known, numbers, classes):
    assert ClassMap(known).reconcile(stored) == (classes, dict(zip(stored, numbers, strict=True)))


def test_label_pairs_cover_objects_and_skip_the_unlabelled():
    image = Image.from_array(np.zeros((2, 2), np.uint8))
    named = Objects(np.zeros((2, 4)), {"label": [1, -1], "text": ["dog", ""]})
    unnamed = Objects(np.zeros((1, 4)), {"label": np.array([5])})
    sample = Sample(image, label=0, text="cat", objects=named, more_objects={"faces": unnamed})
    assert label_pairs(sample) == {(0, "cat"), (1, "dog"), (5, None)}
