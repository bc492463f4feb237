"""Infers the features that describe each image, and the label, class text and file name."""

from typing import Any

from tfrecipes.builtin.schemas.images import (
    SHAPE_ROLES,
    SIZE_ROLES,
    ImageField,
    has_metadata_form,
    metadata_matches,
    with_planar_shape,
)
from tfrecipes.builtin.schemas.inference.candidates import with_stated_keys
from tfrecipes.builtin.schemas.inference.evidence import Evidence
from tfrecipes.builtin.schemas.layout import (
    BY_AGREEMENT,
    BY_BYTES,
    BY_DECLARATION,
    BY_MANIFEST,
    BY_NAME_AND_VALUES,
    BY_STANDARD_KEY,
    SCALAR_ROLES,
    Layout,
    is_plain_text,
)
from tfrecipes.builtin.schemas.pixels import PLANAR_SHAPE, stated_size
from tfrecipes.model.records import keys as names
from tfrecipes.model.records import roles
from tfrecipes.model.records.features import NUMERIC, Features, Ints


def infer_metadata(layout: Layout, evidence: Evidence) -> None:
    """Fill in each image's `metadata_keys`. A shared key goes to the first matching image."""
    for index, field in enumerate(layout.images):
        candidates = _metadata_candidates(field, layout, evidence)
        accepted = {}
        if "height" in candidates and "width" in candidates:
            size_keys = {role: candidates[role] for role in SIZE_ROLES}
            accepted = size_keys if _accept_size(size_keys, field, layout, evidence) else {}
        for role, key in candidates.items():
            if role in SIZE_ROLES and not _is_lone_side(role, candidates, field, evidence):
                continue
            if reason := _metadata_evidence(role, key, field, evidence):
                accepted[role], layout.evidence[key] = key, reason
                # A word such as `jpeg` could mean nothing else, so a wrong one is corrected.
                if reason == BY_AGREEMENT and role != "format":
                    layout.checked_keys.add(key)
        layout.images[index] = field._replace(metadata_keys=accepted)


def _is_lone_side(
    role: str, candidates: dict[str, str], field: ImageField, evidence: Evidence
) -> bool:
    """Return whether a height or width without the other may be the image's.

    One number can agree by chance, so its key must be standard, or the pixels raw.
    """
    if candidates.keys() >= set(SIZE_ROLES):
        return False
    is_raw = bool(field.spec.shape) and field.evidence != BY_BYTES
    return is_raw or bool(_evidence_from_key(role, candidates[role], field, evidence))


def _metadata_candidates(field: ImageField, layout: Layout, evidence: Evidence) -> dict[str, str]:
    """Return the unassigned keys that may describe an image, by role."""
    by_role = names.metadata_keys_for(field.key, evidence.keys, shared=not field.owner)
    for role, key in field.size_keys.items():
        if role in SHAPE_ROLES and key.endswith("/shape"):  # as beside a tensor of TFDS
            by_role[role] = key
    if field is layout.images[0]:
        by_role = with_stated_keys(by_role, evidence)
    if PLANAR_SHAPE in field.size_keys:
        by_role = with_planar_shape(by_role)
    return {
        role: key
        for role, key in by_role.items()
        if role not in SCALAR_ROLES and layout.is_unassigned(key) and key not in evidence.empty
    }


def _evidence_from_key(role: str, key: str, field: ImageField, evidence: Evidence) -> str:
    """Return the evidence for a metadata key that is declared or standard, and otherwise ""."""
    if key in evidence.settings.keys.values():
        return BY_DECLARATION
    folder, _, last = field.key.rpartition("/")
    standard_key = f"{folder}/key/sha256" if role == "hash" else f"{folder}/{role}"
    return BY_STANDARD_KEY if last == "encoded" and key == standard_key and role != "shape" else ""


def _metadata_evidence(role: str, key: str, field: ImageField, evidence: Evidence) -> str:
    """Return the evidence that `key` has this role for an image, or "" if there is too little."""

    def has_right_form(record: Features) -> bool:
        return has_metadata_form(role, record[key], field.read(record).images)

    def is_true(record: Features) -> bool:
        return metadata_matches(role, record[key], field.read(record).images, record[field.key])

    keys = [key, field.key]
    if role not in SIZE_ROLES and (reason := _evidence_from_key(role, key, field, evidence)):
        return reason if evidence.pass_rate(("form", role), keys, has_right_form) > 0.5 else ""
    rate = evidence.pass_rate(("true", role), keys, is_true)
    return BY_AGREEMENT if rate == 1 or (role == "format" and rate > 0.5) else ""


def _accept_size(
    size_keys: dict[str, str], field: ImageField, layout: Layout, evidence: Evidence
) -> bool:
    """Return whether two keys are an image's height and width, and record that in the layout.

    Two numbers do not match by chance, so a few that are wrong or swapped are mistakes. But `h` and
    `w` may be the sides of a box, and must always match.
    """
    height_key, width_key = size_keys["height"], size_keys["width"]
    may_be_box = "h" in names.words(height_key)

    def has_right_form(record: Features) -> bool:
        images = field.read(record).images
        return all(has_metadata_form(role, record[key], images) for role, key in size_keys.items())

    def is_true(record: Features) -> bool:
        size, stated = field.first_image(record).size, stated_size(record, size_keys)
        is_swapped = (stated.width, stated.height) == size and not may_be_box
        return has_right_form(record) and ((stated.height, stated.width) == size or is_swapped)

    keys = [height_key, width_key, field.key]
    if evidence.pass_rate("form of size", keys, has_right_form) <= 0.5:
        return False
    reason = _evidence_from_key("height", height_key, field, evidence)
    if not reason:
        rate = evidence.pass_rate("true size", keys, is_true)
        if may_be_box:
            if rate < 1:
                return False
            layout.checked_keys.update(size_keys.values())
        elif rate <= 0.5:
            if field is layout.images[0]:
                layout.maybe_stale[height_key] = f"and {width_key} are not the image's size"
            return False
    layout.evidence |= dict.fromkeys(size_keys.values(), reason or BY_AGREEMENT)
    return True


def infer_scalars(layout: Layout, evidence: Evidence) -> None:
    """Fill in `layout.scalars` with the keys of the label, class text and file name."""
    _infer_label_keys(layout, evidence)
    if names.CAPTION in evidence.present:
        layout.has_caption_lists = (
            evidence.pass_rate(
                "several", [names.CAPTION], lambda record: len(record[names.CAPTION] or ()) > 1
            )
            > 0
        )
    wanted_roles = [roles.FILENAME] if layout.label_keys else SCALAR_ROLES
    for role in wanted_roles:
        for key, reason in _scalar_candidates(role, evidence):
            is_free = key in evidence.present and key not in layout.evidence
            if reason == BY_NAME_AND_VALUES and role == roles.TEXT and is_free:
                is_free = _is_mostly_text(key, evidence)  # `label` may be pixels, or lines of boxes
            if is_free and _is_ever_scalar(role, key, evidence):
                layout.scalars[role], layout.evidence[key] = key, reason
                break


def _infer_label_keys(layout: Layout, evidence: Evidence) -> None:
    """Fill in `layout.label_keys`, if records have several labels or a regression target."""
    declared = evidence.settings.keys
    stated = {role.name: key for key, role in evidence.sidecars.roles.items()}
    reason = BY_MANIFEST
    is_stated = roles.LABELS in stated or (roles.TARGET in stated and roles.LABEL not in stated)
    if "label" in declared or not is_stated:
        candidates = _scalar_candidates(roles.LABEL, evidence)
        free = (pair for pair in candidates if pair[0] in evidence.present)
        key, reason = next((pair for pair in free if pair[0] not in layout.evidence), ("", ""))
        if stated.get(roles.LABELS) != key and not _lists_classes(key, reason, evidence):
            return
        stated = {roles.LABELS: key, roles.TEXTS: declared.get("text", names.LABEL_KEYS[1])}
    wanted_roles = (roles.LABELS, roles.TEXTS) if roles.LABELS in stated else (roles.TARGET,)
    for role in wanted_roles:
        key = stated.get(role, "")
        if key not in evidence.present or key in layout.evidence:
            return
        layout.label_keys[role], layout.evidence[key] = key, reason


def _lists_classes(key: str, reason: str, evidence: Evidence) -> bool:
    """Return whether a candidate for the label holds several of an image's classes.

    Several values suffice under image/class/label or a declared key. Under a key such as `label`,
    some records must have one class, none may repeat a class, and none may have coordinates.
    """

    def has_several(record: Features) -> bool:
        return type(record[key]) is Ints and len(record[key] or ()) > 1

    def has_repeats(record: Features) -> bool:
        values: list[Any] = record[key] or []
        return type(values) is Ints and len({*values}) < len(values)

    if not evidence.pass_rate("list", [key], has_several):
        return False
    if reason == BY_DECLARATION or key == names.LABEL_KEYS[0]:
        return True
    # Otherwise the list may be a sequence or a vector, or belong to boxes that were not recognised.
    return (
        (reason == BY_MANIFEST or _is_ever_scalar(roles.LABEL, key, evidence))
        and not evidence.pass_rate("repeats", [key], has_repeats)
        and not any(map(names.suggests_coordinates, evidence.keys))
    )


def _scalar_candidates(role: str, evidence: Evidence) -> list[tuple[str, str]]:
    """Return the keys that may have a role, each with its evidence, the strongest first."""
    candidates = [
        (key, BY_MANIFEST) for key, known in evidence.sidecars.roles.items() if known.name == role
    ]
    candidates += [
        (key, BY_STANDARD_KEY if key.startswith("image/") else BY_NAME_AND_VALUES)
        for key in names.keys_for_role(evidence.keys, role)
        if not _is_y_coordinate(key, evidence)
    ]
    declared = [
        (key, BY_DECLARATION) for name, key in evidence.settings.keys.items() if name == role
    ]
    return declared or candidates


def _is_ever_scalar(role: str, key: str, evidence: Evidence) -> bool:
    """Return whether any sampled record has exactly one value of the role's type under `key`."""
    _, kind = SCALAR_ROLES[role]

    def test(record: Features) -> bool:
        return type(record[key]) is kind and len(record[key] or ()) == 1

    return evidence.pass_rate(("scalar", role), [key], test) > 0


def _is_mostly_text(key: str, evidence: Evidence) -> bool:
    return evidence.pass_rate("text", [key], lambda record: is_plain_text(record[key])) > 0.5


def _is_y_coordinate(key: str, evidence: Evidence) -> bool:
    """Return whether `key` is a `y` beside a numeric `x`. Beside an image `x`, it is a label."""
    x_key = key.replace("y", "x").replace("Y", "X")

    def test(record: Features) -> bool:
        xs = record[x_key]
        return isinstance(xs, NUMERIC) and len(xs) == len(record[key] or ())

    return "y" in names.words(key) and evidence.pass_rate("x and y", [x_key, key], test) > 0
