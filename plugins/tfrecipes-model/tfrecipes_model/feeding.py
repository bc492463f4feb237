"""From an image of any size to the batch that a model takes."""

from typing import NamedTuple

import numpy as np

from tfrecipes import ConfigError, Image, Sample
from tfrecipes_model.runtimes import Array, Network

Size = tuple[int, int]

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_MOST_STRETCH = 4  # of a side that is mostly cropped away, so that a strip does not fill memory


class Scaling(NamedTuple):
    white: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool


class Feed(NamedTuple):
    batch: int
    size: Size
    channels: int
    channels_first: bool
    dtype: str

    @property
    def takes_bytes(self) -> bool:
        return self.dtype == "uint8"

    def batch_of(self, pixels: Array, crop: float, scaling: Scaling) -> Array:
        values = _centre(pixels, self.size, crop).astype(np.float32)
        mean, std = np.array(scaling.mean), np.array(scaling.std)
        if self.channels == 1:
            values, mean, std = (values @ _LUMA)[..., None], mean.mean(), std.mean()
        elif scaling.bgr:
            values = values[..., ::-1]
        values = values.round() if self.takes_bytes else (values * scaling.white / 255 - mean) / std
        values = values.transpose(2, 0, 1) if self.channels_first else values
        return np.repeat(values[None], self.batch, axis=0).astype(self.dtype)


def possible_feeds(path: str, network: Network, size: Size | None) -> list[Feed]:
    """Those that the shape of the model's input allows, the likeliest first."""
    if network.dtype not in ("uint8", "float16", "float32", "float64"):
        raise ConfigError(f"{path} takes {network.dtype}, not pixels as floats or bytes")
    shown = ", ".join(str(side or "any") for side in network.shape)
    layouts = []
    if len(network.shape) == 4:
        batch, a, b, c = network.shape
        layouts = [(a, (b, c), True), (c, (a, b), False)]
    # Channels that the model states are better evidence than an open side.
    layouts = [one for one in layouts if one[0] in (1, 3)] or [x for x in layouts if x[0] is None]
    if not layouts:
        hint = "it must take a batch of grey or RGB images, with the channels first or last"
        raise ConfigError(f"{path} takes an input of shape [{shown}]", hint)
    feeds = []
    for channels, stated, first in layouts:
        height, width = (
            own or given for own, given in zip(stated, size or (None, None), strict=True)
        )
        if height is None or width is None:
            hint = "add the size that it was trained at, such as metric.size=224"
            raise ConfigError(f"{path} takes images of any size", hint)
        if size and (height, width) != size:
            raise ConfigError(f"{path} takes [{shown}], not metric.size", "leave metric.size out")
        feeds.append(Feed(batch or 1, (height, width), channels or 3, first, network.dtype))
    return feeds


def _centre(pixels: Array, size: Size, crop: float) -> Array:
    """Scale until `size` is the share `crop` of the tighter side, and keep the centre."""
    sample = Sample(Image.from_array(pixels))
    height, width = sample.image.size
    scale = max(round(size[0] / crop) / height, round(size[1] / crop) / width)
    most = [max(1, round(_MOST_STRETCH * side / crop / scale)) for side in size]
    sample = _middle(sample, (min(height, most[0]), min(width, most[1])))
    height, width = (int(side * scale + 0.5) for side in sample.image.size)
    return _middle(sample.resize((height, width)), size).image.pixels()


def _middle(sample: Sample, size: Size) -> Sample:
    height, width = sample.image.size
    return sample.crop((height - size[0]) // 2, (width - size[1]) // 2, size)
