"""The role that a feature has in its record, as a manifest's `layout` and `inspect` spell it.

A role is a name, then for coordinates what they are, then `in pixels` unless they run from 0 to 1:
`box xmin`, `box xmin,ymin,width,height in pixels`, `object point x`. It ends with `of KEY` if it
belongs to another image or set of boxes than the main one: `height of right/image`.
"""

from typing import NamedTuple

IMAGE, OTHER_IMAGE, MASK = "image", "other image", "mask"
LABEL, TEXT, FILENAME = "label", "text", "filename"
LABELS, TEXTS = "labels", "texts"  # of an image with any number of classes
TARGET = "target"  # a label that is a measurement, for regression
BOX, POINT, OBJECT_POINT = "box", "point", "object point"
COORDINATES = "coordinates"  # mixed with other values; if packed, after their number type
OBJECT_LABEL, OBJECT_TEXT = "object label", "object text"
OBJECT_AREA, OBJECT_MASK, OBJECT_COLUMN = "object area", "object mask", "object column"
# Both go into the new record unchanged. Only KEPT is known not to depend on the geometry.
CARRIED, KEPT = "carried", "kept"


class Role(NamedTuple):
    """A feature's role. `str(role)` gives its text in a layout, and `Role.parse` reads that.

    Attributes:
        name: Such as `image`, `label`, `box` or `object area`.
        coordinates: For boxes and points, the ones that the feature holds, in order.
        in_pixels: Whether those are in pixels. Otherwise they run from 0 to 1.
        of: The key of the image or boxes that it belongs to. Empty for the main ones.
    """

    name: str
    coordinates: tuple[str, ...] = ()
    in_pixels: bool = False
    of: str = ""

    def __str__(self) -> str:
        parts = self.name, ",".join(self.coordinates), "in pixels" if self.in_pixels else ""
        return " ".join(filter(None, parts)) + (f" of {self.of}" if self.of else "")

    @classmethod
    def parse(cls, text: str) -> "Role":
        """Return the role that `text` spells. Any unknown text becomes the role's name."""
        with_units, _, of = text.partition(" of ")
        bare = with_units.removesuffix(" in pixels")
        name, _, coordinates = bare.rpartition(" ")
        if name not in (BOX, POINT, OBJECT_POINT) and not name.endswith(COORDINATES):
            return cls(bare, of=of)
        return cls(name, tuple(coordinates.split(",")), bare != with_units, of)

    @property
    def is_per_object(self) -> bool:
        """Whether the feature has values for each box, and so is a list even with one value."""
        return self.name == BOX or self.name.startswith("object ")

    @property
    def is_list(self) -> bool:
        """Whether the feature is a list even in a record where it has one value."""
        return self.is_per_object or self.name in (LABELS, TEXTS)


def column_role(name: str) -> str:
    """Return the role of a column of `Objects`."""
    return {"label": OBJECT_LABEL, "text": OBJECT_TEXT}.get(name, OBJECT_COLUMN)
