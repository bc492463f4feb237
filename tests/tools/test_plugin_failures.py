"""A plugin's failure is reported in one way, whichever tool calls the plugin."""

from dataclasses import dataclass

import pytest
from helpers import imagenet_shards

import tfrecipes
from tfrecipes import DataError, Dataset, Drop, Error
from tfrecipes.builtin.codecs import OpenCV

FAILURES = {"key": KeyError("k"), "drop": Drop("unwanted"), "import": ModuleNotFoundError("lib")}


@dataclass(frozen=True)
class Failing:
    """A schema or an exporter that fails on every record."""

    failure: str = "key"
    holds = None

    def read(self, *arguments):
        raise FAILURES[self.failure]

    write = prepare = read


@pytest.fixture(autouse=True)
def shards():
    imagenet_shards(shards=1, each=2)
    tfrecipes.registry.add_schema("failing", Failing)


@pytest.mark.parametrize(
    ("failure", "message"), [("key", "failed: KeyError: 'k'"), ("drop", "drops it: unwanted")]
)
def test_a_schemas_failure_is_an_error_of_the_record(failure, message):
    schema = {"plugin": "failing", "failure": failure}
    verified = tfrecipes.verify("in", schema=schema)
    assert message in (*verified.faults, *verified.warnings)[0]
    with pytest.raises(DataError, match=f"train-0.*schema Failing {message}"):
        Dataset("in", schema=schema)[0]
    with pytest.raises(DataError, match=f"train-0.*schema Failing {message}"):
        tfrecipes.show("in", schema=schema)
    assert message in str(tfrecipes.inspect("in", schema=schema))


@pytest.mark.parametrize("tool", [tfrecipes.verify, tfrecipes.inspect, tfrecipes.show])
def test_a_library_that_a_schema_lacks_stops_the_tool(tool):
    with pytest.raises(Error, match="failed: ModuleNotFoundError: lib") as raised:
        tool("in", schema={"plugin": "failing", "failure": "import"})
    assert not isinstance(raised.value, DataError)


def test_a_schema_that_cannot_be_fitted_is_named():
    class Unfittable(Failing):
        with_records = Failing.read

    with pytest.raises(Error, match="schema Unfittable failed: KeyError"):
        Dataset("in", schema=Unfittable())


def test_a_codecs_failure_is_an_error_of_the_record():
    class Broken(OpenCV):
        def decode(self, *arguments):
            raise KeyError("k")

    with pytest.raises(DataError, match=r"record 0.*codec Broken failed: KeyError"):
        Dataset("in", codec=Broken())[0]


@pytest.mark.parametrize(("failure", "kind"), [("key", DataError), ("import", Error)])
def test_an_exporter_that_cannot_prepare_a_record_is_named(failure, kind):
    tfrecipes.registry.add_exporter("failing", Failing)
    with pytest.raises(Error, match="exporter failing failed") as raised:
        tfrecipes.extract("in", "files", "failing", exporter={"failure": failure})
    assert type(raised.value) is kind
