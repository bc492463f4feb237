"""Files of class names read back exactly, and a wrong one gets a clear error."""

import pytest

from tfrecipes import ConfigError, DataError
from tfrecipes.model import labels


@pytest.mark.parametrize("write", [labels.as_text, labels.as_label_map])
def test_awkward_names_read_back(write):
    classes = {0: " cat", 3: '"dog"', 4: "two\nlines", 7: "a:b\\c", 9: "猫"}
    assert labels.parse(write(classes)) == classes


def test_a_name_with_an_unclosed_quote_is_plain_text():
    assert labels.parse('0:"cat\n') == {0: '"cat'}


def test_a_file_that_lacks_a_class_is_refused(tmp_path):
    (path := tmp_path / "labels.txt").write_text("cat\n")
    with pytest.raises(DataError, match="lacks the classes dog"):
        labels.number_classes(["cat", "dog"], str(path))


def test_json_that_is_not_a_manifest_is_refused(tmp_path):
    (path := tmp_path / "classes.json").write_text('["cat"]')
    with pytest.raises(ConfigError, match="is not a manifest"):
        labels.read_labels(str(path))
