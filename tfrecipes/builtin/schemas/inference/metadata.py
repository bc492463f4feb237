"""Finds the features that describe an image, and its label, class text and file name."""

from tfrecipes.builtin.schemas import layout as by
from tfrecipes.builtin.schemas.images import ImageField, agrees, fits
from tfrecipes.builtin.schemas.inference.evidence import Evidence
from tfrecipes.builtin.schemas.layout import Layout
from tfrecipes.builtin.schemas.pixels import PLANES, stated_size
from tfrecipes.model.records import keys as names
from tfrecipes.model.records import roles
from tfrecipes.model.records.features import Bytes, Features, Floats, Ints

SCALARS = {roles.LABEL: Ints, roles.TEXT: Bytes, roles.FILENAME: Bytes}
_AGREES = "agrees with the image"


def find_metadata(layout: Layout, evidence: Evidence) -> None:
    """A key that several images could share goes to the first that it is true of."""
    keys = names.metadata_like(evidence.keys)
    for number, field in enumerate(layout.images):
        named = names.companions(keys, field.key, shared=not field.owner)
        if field.size_keys.get("shape", field.size_keys.get(PLANES, "")).endswith("/shape"):
            named = named | {r: k for r, k in field.size_keys.items() if r in ("shape", PLANES)}
        if PLANES in field.size_keys and "shape" in named:
            named = {PLANES if role == "shape" else role: key for role, key in named.items()}
        declared = {} if number else _declared(evidence)
        offered = {
            role: key
            for role, key in (named | declared).items()
            if role not in SCALARS and is_free(key, layout, evidence) and key not in evidence.empty
        }
        found = _size(field, offered, layout, evidence)
        for role, key in offered.items():
            if role not in ("height", "width") and (why := _why(role, key, field, evidence)):
                found[role], layout.evidence[key] = key, why
                # A word such as `jpeg` could mean nothing else, so a wrong one is put right.
                if why == _AGREES and role != "format":
                    layout.to_check.add(key)
        layout.images[number] = field._replace(metadata_keys=found)


def _declared(evidence: Evidence) -> dict[str, str]:
    return {str(role): key for role, key in evidence.settings.keys.items()}


def is_free(key: str, layout: Layout, evidence: Evidence) -> bool:
    return key in evidence.present and key not in layout.evidence and key not in layout.kept


def _authority(role: str, key: str, field: ImageField, evidence: Evidence) -> str:
    if key in evidence.settings.keys.values():
        return by.DECLARED
    folder, _, last = field.key.rpartition("/")
    standard = f"{folder}/key/sha256" if role == "hash" else f"{folder}/{role}"
    return by.STANDARD if last == "encoded" and key == standard and role != "shape" else ""


def _why(role: str, key: str, field: ImageField, evidence: Evidence) -> str:
    def fitting(record: Features) -> bool:
        return fits(role, record[key], field.read(record).images)

    def true(record: Features) -> bool:
        return agrees(role, record[key], field.read(record).images, record[field.key])

    if authority := _authority(role, key, field, evidence):
        return authority if evidence.share(("fits", role), [key, field.key], fitting) > 0.5 else ""
    share = evidence.share(("agrees", role), [key, field.key], true)
    return _AGREES if share == 1 or (role == "format" and share > 0.5) else ""


def _size(
    field: ImageField, offered: dict[str, str], layout: Layout, evidence: Evidence
) -> dict[str, str]:
    """Two numbers do not match by chance, so a few that are wrong or swapped are mistakes."""
    if not ("height" in offered and "width" in offered):
        return {}
    pair = {role: offered[role] for role in ("height", "width")}
    may_be_a_box = bool(names.words(pair["height"]) & {"h"})

    def fitting(record: Features) -> bool:
        return all(fits(role, record[key], field.read(record).images) for role, key in pair.items())

    def true(record: Features) -> bool:
        size, stated = field.read(record).images[0].size, stated_size(record, pair)[:2]
        return fitting(record) and (stated == size or (stated == size[::-1] and not may_be_a_box))

    keys = [*pair.values(), field.key]
    if evidence.share("size fits", keys, fitting) <= 0.5:
        return {}
    why = _authority("height", pair["height"], field, evidence)
    if not why:
        share = evidence.share("size", keys, true)
        if share < 1 if may_be_a_box else share <= 0.5:
            if not may_be_a_box and field is layout.images[0]:
                layout.unexplained[pair["height"]] = f"and {pair['width']} are not the image's size"
            return {}
        if may_be_a_box:
            layout.to_check.update(pair.values())
    layout.evidence |= dict.fromkeys(pair.values(), why or _AGREES)
    return pair


def find_scalars(layout: Layout, evidence: Evidence) -> None:
    stated = _declared(evidence)
    for role, kind in SCALARS.items():
        offers = [
            (key, by.MANIFEST) for key, r in evidence.described.roles.items() if r.name == role
        ]
        offers += [
            (key, by.STANDARD if key.startswith("image/") else by.NAME_AND_VALUES)
            for key in names.named(evidence.keys, role)
            if not _is_coordinate(key, evidence)
        ]
        for key, why in [(stated[role], by.DECLARED)] if role in stated else offers:

            def is_one(record: Features, key: str = key, kind: type = kind) -> bool:
                return type(record[key]) is kind and len(record[key] or ()) == 1

            is_taken = key not in evidence.present or key in layout.evidence
            if not is_taken and evidence.share(("one", role), [key], is_one) > 0:
                layout.scalars[role], layout.evidence[key] = key, why
                break


def _is_coordinate(key: str, evidence: Evidence) -> bool:
    """A `y` is a label beside an `x` that is an image, and not beside one that is a number."""

    def is_number(record: Features) -> bool:
        return type(record[x]) in (Ints, Floats) and len(record[x] or ()) == len(record[key] or ())

    x = key.replace("y", "x").replace("Y", "X")
    return "y" in names.words(key) and evidence.share("number", [x, key], is_number) > 0
