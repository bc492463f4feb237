"""The rows of a YOLO label file: boxes, outlines or poses."""

from collections.abc import Mapping
from typing import NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.builtin.readers.annotated.shared.outlines import OUTLINES_LEFT_OUT
from tfrecipes.builtin.readers.annotated.shared.shapes import Shape, box_around

MOST_CLASSES = 2**20  # where classes have no names, each number up to the highest is given one


class Pose(NamedTuple):
    points: int
    values: int  # of each point: x, y and perhaps its visibility
    names: Mapping[int, tuple[str, ...]]  # of the points, by class


def parse_rows(
    text: str, where: str, names: Mapping[int, str] | None, pose: Pose | None, masks: bool
) -> tuple[Shape, ...]:
    shapes = []
    for line_number, line in enumerate(text.splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            try:
                shapes.append(_shape(line, names, pose, masks))
            except DataError as error:
                raise DataError(
                    f"{where}: line {line_number} {error.message}", error.hint
                ) from None
    return tuple(shapes)


def _shape(line: str, names: Mapping[int, str] | None, pose: Pose | None, masks: bool) -> Shape:
    try:
        first, *values = map(float, line.replace(",", ".").split())
    except ValueError:
        raise DataError(f"is not a row of numbers: {line[:60]}") from None
    number = int(first) if first.is_integer() else -1
    if number not in (range(MOST_CLASSES) if names is None else names):
        raise DataError(f"has the class {first:g}, which is not among the classes")
    pose = pose or _evident_pose(values[4:])
    keypoints = _keypoints(values[4:], pose) if pose and len(values) > 5 else ()
    is_outline = len(values) >= 6 and len(values) % 2 == 0 and not pose
    if is_outline:
        box = box_around(values)
        if not masks:
            note(OUTLINES_LEFT_OUT)
    elif len(values) in (4, 5) or keypoints:
        x, y, width, height = values[:4]
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        if len(values) == 5:
            note("a sixth number in a row, such as a confidence, was left out")
    else:
        raise DataError("is neither a box nor an outline", "for keypoints, state kpt_shape")
    if max(box) > 2:
        raise DataError("is in pixels, but YOLO's coordinates run from 0 to 1")
    return Shape(
        str(number) if names is None else names[number],
        box,
        number + 1,
        outline=[values] if is_outline and masks else None,
        keypoints=keypoints,
        keypoint_names=pose.names.get(number, ()) if pose else (),
    )


def _evident_pose(rest: list[float]) -> Pose | None:
    """No outline has a 2 in it, nor an odd count of numbers."""
    flags = set(rest[2::3])
    if rest and len(rest) % 3 == 0 and flags <= {0, 1, 2} and (2 in flags or len(rest) % 2):
        return Pose(len(rest) // 3, 3, {})
    return None


def _keypoints(rest: list[float], pose: Pose) -> tuple[float, ...]:
    expected = pose.points * pose.values
    if len(rest) not in (expected, expected + 1):  # a prediction ends with its confidence
        raise DataError(
            f"has {len(rest)} numbers after its box, but kpt_shape calls for {expected}"
        )
    if pose.values == 3:
        return tuple(rest[:expected])
    pairs = zip(rest[:expected:2], rest[1:expected:2], strict=True)
    return tuple(v for x, y in pairs for v in (x, y, 2 if min(x, y) >= 0 and (x or y) else 0))
