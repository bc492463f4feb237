"""The part that a feature plays in its record, as a manifest's `layout` and `inspect` spell it.

A role is a name, then for coordinates what they are, then `in pixels` unless they run from 0 to 1:
`box xmin`, `box xmin,ymin,width,height in pixels`, `object point x`. It ends with `of KEY` if it
belongs to another image or set of boxes than the main one: `height of right/image`.
"""

from typing import NamedTuple

IMAGE, OTHER_IMAGE, MASK = "image", "other image", "mask"
LABEL, TEXT, FILENAME = "label", "text", "filename"
# Each is true of an image, and is restated when the image changes.
METADATA = ("height", "width", "channels", "shape", "pixels", "format", "colorspace", "hash")
BOX, POINT, OBJECT_POINT = "box", "point", "object point"
OBJECT_LABEL, OBJECT_TEXT = "object label", "object text"
OBJECT_AREA, OBJECT_MASK, OBJECT_COLUMN = "object area", "object mask", "object column"
# Both go into the new record unchanged. What is kept is known not to depend on the geometry.
CARRIED, KEPT = "carried", "kept"


class Role(NamedTuple):
    name: str
    coordinates: tuple[str, ...] = ()
    in_pixels: bool = False
    of: str = ""

    def __str__(self) -> str:
        parts = self.name, ",".join(self.coordinates), "in pixels" * self.in_pixels
        return " ".join(filter(None, parts)) + (self.of and f" of {self.of}")

    @classmethod
    def parse(cls, text: str) -> "Role":
        own, _, of = text.partition(" of ")
        bare = own.removesuffix(" in pixels")
        name, _, coordinates = bare.rpartition(" ")
        if name not in (BOX, POINT, OBJECT_POINT):
            return cls(bare, of=of)
        return cls(name, tuple(coordinates.split(",")), bare != own, of)

    @property
    def is_per_object(self) -> bool:
        """Such a feature is a list, even where it has one value."""
        return self.name == BOX or self.name.startswith("object ")


def column_role(name: str) -> str:
    """Of one of the columns of `Objects`."""
    return {"label": OBJECT_LABEL, "text": OBJECT_TEXT}.get(name, OBJECT_COLUMN)
