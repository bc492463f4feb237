from dataclasses import dataclass
from pathlib import Path

from tfrecipes import ClassMap, DataError, Image, Input, Item, Listing, Sample


@dataclass(frozen=True)
class Prefixed:
    """Images whose names start with their class, such as cat_001.jpg."""

    separator: str = "_"
    """The class is what comes before the last of these."""

    def scan(self, source: Input) -> Listing:
        files = [f for f in source.files if f.name.lower().endswith((".jpg", ".jpeg", ".png"))]
        classes = [Path(file.name).stem.rpartition(self.separator)[0] for file in files]
        labels = ClassMap.from_names(filter(None, classes))
        numbers = labels.numbers_by_name()
        items = [
            Item(source.relative(f), f, split=source.split_of(f), label=numbers.get(c), data=c)
            for f, c in zip(files, classes, strict=True)
        ]
        return Listing(items, labels)

    def read(self, item: Item) -> Sample:
        if item.label is None:  # raised here, not in scan, so that on_error=skip can skip it
            raise DataError("its name holds no class", f"name it like cat{self.separator}1.jpg")
        return Sample(Image.from_bytes(item.read()), item.key, item.label, text=item.data)

    def write_demo(self, folder: Path) -> None:
        import PIL.Image

        for colour in ("blue", "green", "red"):
            for number in range(4):
                image = PIL.Image.new("RGB", (160, 120), colour)
                image.paste("white", (0, 0, 20 + 10 * number, 120))
                image.save(folder / f"{colour}{self.separator}{number}.jpg")
