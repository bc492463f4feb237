"""What a container stores for one sample."""

from collections.abc import Mapping

from tfrecipes.model.records import example
from tfrecipes.model.records.features import Features


class Record:
    """Features, or the bytes of a serialised Example: each is made from the other when needed.

    So a record that nothing changes keeps its bytes, even if they are no Example at all.
    """

    __slots__ = ("_features", "_payload", "layout")

    def __init__(
        self,
        payload: bytes | None = None,
        features: Features | None = None,
        layout: Mapping[str, str] | None = None,
    ) -> None:
        if payload is None and features is None:
            raise TypeError("a Record needs a payload or features")
        self._payload, self._features = payload, features
        self.layout = layout or {}  # the role of each feature, where its schema has said

    @property
    def features(self) -> Features:
        """Raises `DataError` if the record is no Example."""
        if self._features is None:
            self._features = example.parse(self.payload)
        return self._features

    @property
    def payload(self) -> bytes:
        if self._payload is None:
            self._payload = example.serialize(self.features)
        return self._payload
