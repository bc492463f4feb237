"""What columns are usually called."""

import re

# Simplified names, in order of preference.
USUAL = {
    "image": "image imagepath filename filepath file path imagename imagefile img imgpath imgname "
    "images filepaths imageid imgid photo picture id idcode name",
    "label": "label labels class classname classid classlabel category categoryid target "
    "diagnosis species breed y imageclasslabel labelname labelid categoryname",
    "split": "split set subset partition dataset usage",
}
KNOWN = frozenset(f"{USUAL['image']} {USUAL['label']}".split())


def simplified(column: str) -> str:
    """`Image ID`, `image_id` and `ImageId` are one name."""
    return re.sub(r"[\W_]+", "", column.casefold())
