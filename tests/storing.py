"""One image's way through a codec and the encoder, without the cost of a job."""

from types import SimpleNamespace

from tfrecipes import Image, Sample
from tfrecipes.base.limits import using
from tfrecipes.base.notes import collecting
from tfrecipes.builtin.codecs import OpenCV
from tfrecipes.contracts.conversion import as_running_codec, with_formats_of
from tfrecipes.model.images.decoding import current_codec
from tfrecipes.model.images.encoder import Encoder

DEFAULTS = {
    "format": "keep",
    "quality": None,
    "chroma": "420",
    "png_level": None,
    "jpeg_tables": "standard",
    "jpeg_optimize": False,
    "check": "decode",
    "value_range": None,
    "background_colour": (255, 255, 255),
}


def stored(data, *transforms, codec=None, from_files=True, **settings):
    """The image that would go into the record, and the notes as one text."""
    codec = codec or OpenCV()
    encoder = Encoder(
        SimpleNamespace(**DEFAULTS | settings),
        as_running_codec(codec),
        from_files=from_files,
        new_keys=from_files,
        rgb=False,
        default_format="keep",
    )
    with (
        using(current_codec, as_running_codec(codec)),
        with_formats_of(codec),
        collecting() as notes,
    ):
        sample = Sample(Image.from_bytes(data))
        if from_files:
            sample = sample.turn(sample.image.header.orientation)
        for transform in transforms:
            sample = transform(sample, None)
        return encoder.stored(sample.image), "\n".join(notes)
