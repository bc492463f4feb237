from tfrecipes_example import Compact, Mirror, Prefixed

from tfrecipes.testing import check_reader, check_schema, check_transform


def test_plugins_keep_their_contracts():
    check_reader(Prefixed())
    check_transform(Mirror())
    check_schema(Compact())
