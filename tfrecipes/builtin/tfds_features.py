"""The vocabulary of the two files that describe a TensorFlow Datasets folder."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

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
_KINDS_OF_CLASSES = {path.partition(".")[2]: kind for kind, path in _CLASSES.items()}
_KINDS_OF_CLASSES |= {"Video": "video", "LabeledImage": "image", "Dataset": "sequence"}
NUMBERS = {"bool", "float16", "float32", "float64"}
NUMBERS |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


def node(kind: str, **body: Any) -> Node:
    return {"pythonClassName": f"{_PACKAGE}.{_CLASSES[kind]}", kind: body}


def shape(*dimensions: int) -> Node:
    return {"dimensions": [str(dimension) for dimension in dimensions]}


class Leaf(NamedTuple):
    """A feature that is neither a dict nor a sequence of others."""

    key: str
    node: Node
    lengths: tuple[int, ...] = ()  # of the sequences around it; -1 where that varies
    sequence: str = ""  # the key of the outermost

    @property
    def kind(self) -> str:
        return next((name for name, body in self.node.items() if isinstance(body, dict)), "")

    @property
    def body(self) -> Node:
        return self.node.get(self.kind, {})  # type: ignore[no-any-return]

    @property
    def dimensions(self) -> tuple[int, ...]:
        return tuple(map(int, self.body.get("shape", {}).get("dimensions", ())))

    @property
    def stored_key(self) -> str:
        """Of its values in a record."""
        return f"{self.key}/ragged_flat_values" if self.depth > 1 else self.key

    @property
    def depth(self) -> int:
        """How many sequences its values are in. A video is one."""
        return len(self.lengths) + (self.kind == "video")


def leaves(root: Node, around: Leaf | None = None) -> Iterator[Leaf]:
    here = (around or Leaf("", root))._replace(node=root)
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
    """Whether it names a class of TFDS. Other tools write a features.json too."""
    return str(root.get("pythonClassName") or root.get("type")).startswith(_PACKAGE)


def modern(root: Node) -> Node:
    """Older versions of TFDS gave each feature as its `type` and `content`."""
    if "type" not in root:
        return root
    content, name = root["content"], root["type"].rpartition(".")[2]
    kind = _KINDS_OF_CLASSES.get(name)
    if root.get("proto_cls") and kind:
        body = json.loads(content) if isinstance(content, str) else content
    elif kind == "featuresDict":
        body = {"features": {key: modern(child) for key, child in content.items()}}
    elif kind == "sequence":
        body = {"feature": modern(content["feature"]), "length": str(content["length"] or -1)}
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


def labels_file(key: str) -> str:
    return f"{key.replace('/', '-')}.labels.txt"
