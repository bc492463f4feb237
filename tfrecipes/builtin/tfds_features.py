"""Reads and builds the tree of features in the `features.json` of TensorFlow Datasets (TFDS).

A node is a dict with a `pythonClassName`, and one more key: its kind, such as `image`. The value of
that key is the node's body.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

FEATURES = "features.json"
INFO = "dataset_info.json"
NUMERIC_DTYPES = {"bool", "float16", "float32", "float64"}
NUMERIC_DTYPES |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}

Node = dict[str, Any]

_PACKAGE = "tensorflow_datasets.core.features"
_CLASS_BY_KIND = {
    "featuresDict": "features_dict.FeaturesDict",
    "image": "image_feature.Image",
    "boundingBox": "bounding_boxes.BBoxFeature",
    "classLabel": "class_label_feature.ClassLabel",
    "text": "text_feature.Text",
    "tensor": "tensor_feature.Tensor",
    "sequence": "sequence_feature.Sequence",
}
_KIND_BY_CLASS = {path.partition(".")[2]: kind for kind, path in _CLASS_BY_KIND.items()}
_KIND_BY_CLASS |= {"Video": "video", "LabeledImage": "image", "Dataset": "sequence"}


def node(kind: str, **body: Any) -> Node:
    """Return a new node of this kind."""
    return {"pythonClassName": f"{_PACKAGE}.{_CLASS_BY_KIND[kind]}", kind: body}


def shape(*dimensions: int) -> Node:
    """Return the `shape` of a node's body. A dimension that varies is -1."""
    return {"dimensions": [str(dimension) for dimension in dimensions]}


class Leaf(NamedTuple):
    """A feature that is neither a dict nor a sequence of others, with its place in the tree."""

    key: str
    node: Node
    lengths: tuple[int, ...] = ()  # of the sequences around it; -1 where that varies
    sequence: str = ""  # the key of the outermost one

    @property
    def kind(self) -> str:
        """The kind of its node, such as `image` or `classLabel`."""
        return next((name for name, body in self.node.items() if isinstance(body, dict)), "")

    @property
    def body(self) -> Node:
        """The settings of its node. Changing them changes the tree."""
        return self.node.get(self.kind, {})  # type: ignore[no-any-return]

    @property
    def dimensions(self) -> tuple[int, ...]:
        """The shape of one value."""
        return tuple(map(int, self.body.get("shape", {}).get("dimensions", ())))

    @property
    def depth(self) -> int:
        """The number of sequences that enclose its values. A video counts as one."""
        return len(self.lengths) + (1 if self.kind == "video" else 0)

    @property
    def stored_key(self) -> str:
        """The key of its values in a record."""
        return f"{self.key}/ragged_flat_values" if self.depth > 1 else self.key

    @property
    def is_mask(self) -> bool:
        """Whether the image is a class mask or a depth map, as opposed to a photograph."""
        body = self.body
        return body.get("dtype") == "float32" or bool(body.get("useColormap")) or "label" in body


def leaves(root: Node, parent: Leaf | None = None) -> Iterator[Leaf]:
    """Yield every leaf below `root`."""
    here = (parent or Leaf("", root))._replace(node=root)
    if "featuresDict" in root:
        for name, child in root["featuresDict"].get("features", {}).items():
            yield from leaves(child, here._replace(key=f"{here.key}/{name}" if here.key else name))
    elif "sequence" in root:
        lengths = *here.lengths, int(root["sequence"].get("length", 0))
        inside = here._replace(lengths=lengths, sequence=here.sequence or here.key)
        yield from leaves(root["sequence"]["feature"], inside)
    else:
        yield here


def is_feature(root: Node) -> bool:
    """Return whether `root` names a class of TFDS. Other tools write a features.json too."""
    return str(root.get("pythonClassName") or root.get("type")).startswith(_PACKAGE)


def upgrade(root: Node) -> Node:
    """Convert a tree from TFDS's old `type` and `content` format to the current one."""
    if "type" not in root:
        return root
    content = root["content"]
    kind = _KIND_BY_CLASS.get(root["type"].rpartition(".")[2])
    if root.get("proto_cls") and kind:
        body = json.loads(content) if isinstance(content, str) else content
    elif kind == "featuresDict":
        body = {"features": {key: upgrade(child) for key, child in content.items()}}
    elif kind == "sequence":
        body = {"feature": upgrade(content["feature"]), "length": str(content["length"] or -1)}
    elif kind in ("image", "video", "tensor", "boundingBox") and "labels" not in content:
        body = {_camel_case(key): value for key, value in content.items() if value is not None}
        if "shape" in body:
            body["shape"] = shape(*(side or -1 for side in body["shape"]))
        if kind == "video":
            body.setdefault("dtype", "uint8")
    elif kind == "classLabel":
        body = {"numClasses": str(content.get("num_classes") or 0)}
    else:
        kind, body = "jsonFeature", {"json": json.dumps(content)}
    return {"pythonClassName": root["type"], kind: body}


def _camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.capitalize, rest))
