import pytest
from helpers import by_name, class_folders, encode, imagenet_shards, picture, rejects, save

import tfrecipes
from tfrecipes import Bytes, ConfigError, Floats, Image, Ints, Sample
from tfrecipes.builtin.transforms.conditions import is_met, is_ruled_out
from tfrecipes.config.request import from_arguments

FEATURES = {
    "score": Floats([0.2800000011920929]),  # 0.28, as a record holds it
    "exact": Floats([0.280000001]),
    "id": Ints([2**60 + 1]),
    "language": Bytes([b"en"]),
    "tags": Bytes([b"sea", b"sky"]),
    "gap": Floats(),
    "nan": float("nan"),
    "safe": "True",
    "mean score": 3,
    "image/class/synset": "n01",
}
SAMPLE = Sample(Image.from_array(picture(8, 12)), "a.jpg", 2, "fox", FEATURES)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ('score > 0.2 and language == "en"', True),
        ("score > 0.28", False),
        ("score == 0.28", True),
        ("exact > 0.28", True),
        (f"id == {2**60}", False),
        ("-1 < score <= 1e0", True),
        ("1 < score < 2", False),
        ("score > 1 and id > 0 or width == 12", True),
        ("score > 1 and (id > 0 or width == 12)", False),
        ("NOT language == 'de' AND height < width", True),
        ('language in ["de", "en"]', True),
        ('language not in ["de", "en"]', False),
        ('tags == "sky"', True),
        ('tags != "sky"', False),
        ("gap > 1", False),
        ("not gap > 1", False),
        ("nan != 1", False),
        ("gap > 1 or score < 1", True),
        ("gap == null and nan == null and absent == null and score != null", True),
        ("absent > 1 and absent != null", False),
        ("safe == true", True),
        ('`mean score` == 3 and image/class/synset == "n01"', True),
        ('label == "fox" and label == 2 and name == "a.jpg"', True),
    ],
)
def test_a_condition_has_its_usual_meaning(condition, expected):
    assert is_met(condition, SAMPLE) is expected


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("scroe > 1", "did you mean score"),
        ("language == en", "text needs quotes"),
        ("language > 3", "cannot be compared with 3"),
        ("score = 1", "expected a comparison"),
        ("score > 1 and", "not the end"),
        ("(score > 1", r"expected \)"),
        ("score > null", "null cannot be compared"),
        ("open('made', 'w') == 1", "expected a comparison"),
        ("(" * 500, "nested"),
    ],
)
def test_a_bad_condition_is_explained(condition, message):
    with pytest.raises(ConfigError, match=message):
        is_met(condition, SAMPLE)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("score > 1", True),
        ("width > 100 and score > 1", True),
        ("width > 100 or score > 1", False),
        ("width > 100 and gap > 1", True),
        ('sha256 == "ab"', False),
        ("sha256 != null", False),
    ],
)
def test_a_preview_is_ruled_out_only_by_what_is_known(condition, expected):
    assert is_ruled_out(condition, SAMPLE.replace(features=FEATURES | {"sha256": None})) is expected


def test_the_command_line_takes_a_condition_as_typed():
    condition = 'a in [1, 2] and b == "${c}"'
    assert from_arguments([f"select.where={condition}"]).values == {"select.where": condition}


def selected(source, where):
    tfrecipes.run(input=source, output="out", transforms=["select"], select={"where": where})
    return sorted(by_name("out"))


def test_rows_of_a_table_are_selected_by_their_columns():
    for name in "abc":
        save(f"in/{name}.jpg", encode(picture()))
    save("in/table.csv", "image,score\na.jpg,0.1\nb.jpg,0.9\nc.jpg,\n")
    assert selected("in", "score > 0.5") == ["b.jpg"]
    assert [reject["reason"] for reject in rejects("out")] == ["select.where is not met"] * 2


def test_records_are_selected_by_their_keys():
    imagenet_shards(shards=1)
    where = "image/class/label == 2 and image/height > 61"
    assert selected("in", where) == ["n01_6.JPEG"]


def test_a_misspelt_name_stops_a_job_that_skips_errors():
    class_folders()
    with pytest.raises(ConfigError, match="did you mean width"):
        tfrecipes.run(
            input="photos", transforms=["select"], select={"where": "widht > 1"}, on_error="skip"
        )
