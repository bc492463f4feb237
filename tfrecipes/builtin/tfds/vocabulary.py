"""The vocabulary of the two files that describe a TensorFlow Datasets folder."""

from collections.abc import Iterator
from typing import Any

FEATURES = "features.json"
INFO = "dataset_info.json"

Node = dict[str, Any]

_PACKAGE = "tensorflow_datasets.core.features"
_CLASSES = {
    "featuresDict": "features_dict.FeaturesDict",
    "image": "image_feature.Image",
    "boundingBox": "bounding_boxes.BBoxFeature",
    "classLabel": "class_label_feature.ClassLabel",
    "text": "text_feature.Text",
    "tensor": "tensor_feature.Tensor",
    "sequence": "sequence_feature.Sequence",
}


def node(kind: str, **body: Any) -> Node:
    return {"pythonClassName": f"{_PACKAGE}.{_CLASSES[kind]}", kind: body}


def shape(*dimensions: int) -> Node:
    return {"dimensions": [str(dimension) for dimension in dimensions]}


def leaves(root: Node, key: str = "") -> Iterator[tuple[str, Node]]:
    """The node of each stored feature, by its key in the records."""
    if "featuresDict" in root:
        for name, child in root["featuresDict"].get("features", {}).items():
            yield from leaves(child, f"{key}/{name}" if key else name)
    elif "sequence" in root:
        yield from leaves(root["sequence"]["feature"], key)
    else:
        yield key, root


def is_box(leaf: Node) -> bool:
    return "boundingBox" in leaf


def tensor_form(leaf: Node) -> tuple[tuple[int, ...], Any]:
    body = leaf.get("tensor", {})
    return tuple(map(int, body.get("shape", {}).get("dimensions", ()))), body.get("dtype")


def labels_file(key: str) -> str:
    return f"{key.replace('/', '-')}.labels.txt"
