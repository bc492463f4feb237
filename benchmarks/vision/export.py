"""python -m benchmarks.vision.export FOLDER: downloads the three models, and saves them as ONNX.

It needs `torch`, `transformers` and `onnxscript`. Keep each model's `.data` file beside it.
"""

import sys
from importlib import import_module
from pathlib import Path

# By file: the class of transformers that loads the model, and its name on Hugging Face.
MODELS = {
    "resnet.onnx": ("AutoModelForImageClassification", "microsoft/resnet-50"),
    "vit.onnx": ("AutoModelForImageClassification", "google/vit-base-patch16-224"),
    "dinov2.onnx": ("AutoModel", "facebook/dinov2-small"),
}


def main(folder: Path) -> None:
    torch, transformers = import_module("torch"), import_module("transformers")
    folder.mkdir(parents=True, exist_ok=True)
    for name, (kind, repository) in MODELS.items():
        model = getattr(transformers, kind).from_pretrained(repository).eval()
        torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), folder / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
