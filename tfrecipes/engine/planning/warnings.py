"""Warnings, before any work, about what would make the output a surprise."""

from tfrecipes.builtin.containers.tfrecord.gaps import gaps
from tfrecipes.engine.context import Context
from tfrecipes.engine.planning.keys import finds_duplicates

_FORMATS = {
    "avif": "TensorFlow, TFDS and DALI cannot decode AVIF; tfrecipes.Dataset and Pillow can",
    "webp": "WebP needs a recent TensorFlow, and decode_image(..., expand_animations=False); "
    "TFDS gives its bytes undecoded",
}
_COMPRESSIONS = {
    "gzip": "TFDS and DALI cannot read gzip shards, and tf.data needs compression_type='GZIP'",
    "zlib": "TFDS, DALI and the tfrecord package cannot read zlib shards, "
    "and tf.data needs compression_type='ZLIB'",
}


def warn_before_run(context: Context) -> None:
    settings = context.job.settings
    for warning in (_FORMATS.get(settings.format), _COMPRESSIONS.get(settings.compression)):
        if warning:
            context.observer.warn(warning)
    for gap in gaps(context.source, context.record_files):
        context.observer.warn(gap)
    if (settings.budget or settings.dry_run) and finds_duplicates(context.job):
        context.observer.warn("the projection counts duplicates too, so the output may be smaller")
    keeps_names = settings.keeps_layout and not settings.shard_name
    misnamed = [shard.file.name for shard in context.record_files if shard.key.endswith(".gz")]
    if keeps_names and misnamed and settings.compression != "gzip":
        context.observer.warn(
            f"{misnamed[0]} keeps its name, but is gzip only with compression=gzip"
        )
