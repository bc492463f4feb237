"""Lists file extensions by kind of content, and the words in a name that indicate a mask.

Extensions are in lower case and include the dot, as `paths.suffix` returns them. Only
`.tar.gz` has two parts. A reader of one format spells that format's own extensions itself.
"""

import re


def _extensions(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


def word_set(words: str) -> frozenset[str]:
    """Return the set of the space-separated words."""
    return frozenset(words.split())


USUAL_JPEG_EXTENSIONS = _extensions("jpg jpeg")
# The formats that are taken for masks beside images. WebP is left out, as it is usually lossy.
LOSSLESS_MASK_EXTENSIONS = _extensions("png tif tiff gif bmp")
# The built-in image formats. `imaging.formats.SUFFIXES` adds those of the running job's codec.
IMAGE_EXTENSIONS = (
    USUAL_JPEG_EXTENSIONS
    | LOSSLESS_MASK_EXTENSIONS
    | _extensions("jpe jfif mpo apng webp avif heic heif jxl jp2 ppm pgm pbm pnm")
)
# What `show` and `audit` write.
CONTACT_SHEET_EXTENSIONS = USUAL_JPEG_EXTENSIONS | _extensions("png webp")
HTML_EXTENSIONS = _extensions("html htm")

ARCHIVE_EXTENSIONS = _extensions("tar tar.gz tgz zip")
JSON_LINES_EXTENSIONS = _extensions("jsonl ndjson")
TABLE_EXTENSIONS = _extensions("csv tsv") | JSON_LINES_EXTENSIONS
YAML_EXTENSIONS = _extensions("yaml yml")
NUMPY_EXTENSIONS = _extensions("npy npz")
# Files that list images or their URLs, one to a row.
ROW_FILE_EXTENSIONS = TABLE_EXTENSIONS | _extensions("txt parquet")
CLASS_LIST_EXTENSIONS = _extensions("txt names labels")
YOLO_CONFIG_EXTENSIONS = YAML_EXTENSIONS | _extensions("data")
# Indexes and checksums, which accompany shards.
INDEX_EXTENSIONS = _extensions("idx tfindex index crc md5 sha256")
# Files that may hold annotations.
STRUCTURED_TEXT_EXTENSIONS = _extensions("json xml") | TABLE_EXTENSIONS | YAML_EXTENSIONS
TEXT_ANNOTATION_EXTENSIONS = STRUCTURED_TEXT_EXTENSIONS | _extensions("txt")
BINARY_ANNOTATION_EXTENSIONS = _extensions("mat xls xlsx ods pkl h5")
BINARY_DATA_EXTENSIONS = BINARY_ANNOTATION_EXTENSIONS | NUMPY_EXTENSIONS | _extensions("parquet")
# What `init` reads as text. Detection goes by the content of a .lst file, and not by its extension.
TEXT_LIST_EXTENSIONS = TEXT_ANNOTATION_EXTENSIONS | _extensions("lst")
TEXT_EXTENSIONS = TEXT_ANNOTATION_EXTENSIONS | _extensions("md html log py ipynb")

# Images and TFRecord files are recognised by their content. These are not worth opening for that.
NON_IMAGE_EXTENSIONS = TEXT_EXTENSIONS | _extensions(
    "pdf sh npy mat cache db ini xmp aae mp4 mov tar zip gz"
)
NON_TFRECORD_EXTENSIONS = (
    TEXT_EXTENSIONS
    | IMAGE_EXTENSIONS
    | INDEX_EXTENSIONS
    | NUMPY_EXTENSIONS
    | _extensions("pbtxt parquet arrow tar zip mat array_record arrayrecord")
)

_DOCUMENTATION = re.compile(
    r"(readme|licen[cs]e|copying|notice|changelog)([._-].*)?|.*\.md", re.IGNORECASE
)


def is_documentation(name: str) -> bool:
    """Return whether a file is a README, a licence or the like, which no reader has to read."""
    return bool(_DOCUMENTATION.fullmatch(name))


# One word means different things in different places: a folder called `labels` that holds images
# holds masks, but a feature called `label` may be any target. So each place has its own words.
# They decide which files become samples, so adding one changes existing datasets.

# In the key of a record's feature.
MASK_KEY_WORDS = word_set(
    "mask masks seg segmap segmaps segmentation segmentations labelmap labelmaps trimap "
    "panoptic semantic depth disparity"
)
POSSIBLE_MASK_KEY_WORDS = word_set(
    "label labels annotation annotations anno gt class instance instances"
)

# In the name of a NumPy array.
LABEL_ARRAY_WORDS = word_set("y label labels targets")
MASK_ARRAY_WORDS = LABEL_ARRAY_WORDS | word_set("mask masks")

# In the name of one folder.
MASK_FOLDER = re.compile(
    r"(^|[_-])(masks?|annotations?|ann_dir|labels?|gt|gtfine|trimaps|segmentations?(class)?"
    r"|(train|val|test)annot)($|[_-])",
    re.IGNORECASE,
)
IMAGE_FOLDER = re.compile(r"images?|imgs?|img_dir|leftimg8bit|photos|frames", re.IGNORECASE)
# VOC and its exporters fill these folders with other renderings of the same images.
VISUALIZATION_FOLDER = re.compile(r"Segmentation(Object|Class[A-Z])\w*$|Visualization$")

# At the end of a lower-case file stem. A MASK_SUFFIX marks a mask that lies among images.
# A PAIR_SUFFIX, which includes CamVid's and Cityscapes', is ignored when pairing the two.
_MASK_SUFFIXES = "mask|seg|segmentation|label|gt"
MASK_SUFFIX = re.compile(rf"[_-]({_MASK_SUFFIXES})$")
PAIR_SUFFIX = re.compile(rf"[_-]({_MASK_SUFFIXES}|l|gtfine_labelids|leftimg8bit)$")

# In the path of a PNG among class folders, where `label` or `mask` could well be a class.
MASK_AMONG_CLASSES = re.compile(
    r"(masks|annot|annotations|trimaps)/|_(mask|seg|gt)\.png$", re.IGNORECASE
)
