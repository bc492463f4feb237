"""The types and rules of the root settings. Their defaults and meanings are in conf/config.yaml."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.limits import Limits
from tfrecipes.base.text import parse_size
from tfrecipes.model.images.encoder import unused_settings
from tfrecipes.storage import paths

SPLIT_NAME = re.compile(r"\w[\w.-]*")
# Changing these never changes a written record. The input is compared by itself.
NO_EFFECT_ON_BYTES = (
    *("input", "ignore", "output", "executor", "workers", "launcher", "rank", "world_size"),
    *("on_error", "overwrite", "update", "previous", "dry_run"),
    *("budget", "metric", "min_score", "sample"),
    *("max_pixels", "max_record_size", "max_expansion"),
)
GROUP_SETTINGS = ("group", "group_pattern")
DRAW_SETTINGS = ("splits", *GROUP_SETTINGS)  # these decide how samples are drawn into splits
# These decide where a record goes, and not what it holds.
PLACEMENT_SETTINGS = (
    *("container", "compression", "shards", "shard_size", "shard_name", "shuffle", "limit"),
    *DRAW_SETTINGS,
)


def standard_split_name(split: str) -> str:
    """Return a split's standard name, such as `validation` for `val`. `test1` stays as it is."""
    return split if split[-1:].isdigit() else paths.split_named(split) or split


@dataclass(frozen=True)
class Settings:
    """The root settings of a job. Creating them raises `ConfigError` if any is invalid."""

    input: str | tuple[str, ...] | None
    ignore: tuple[str, ...]
    output: str | None
    transforms: tuple[str, ...]
    format: Literal["keep", "jpeg", "png", "webp", "avif", "raw"]
    quality: int | None
    chroma: Literal["420", "444"]
    png_level: int | None
    jpeg_tables: Literal["standard", "vision"]
    jpeg_optimize: bool
    background: str
    value_range: tuple[float, float] | None
    compression: Literal["none", "gzip", "zlib"]
    shards: int | dict[str, int] | None
    shard_size: int | str | None
    shard_name: str | None
    shuffle: bool | None
    seed: int
    splits: dict[str, float] | None
    group: str | None
    group_pattern: str | None
    join_classes: bool
    limit: int | None
    check: Literal["decode", "header", "none"]
    on_error: Literal["fail", "skip"]
    workers: int | Literal["auto"] | None
    launcher: Literal["auto", "slurm_array", "none"]
    rank: int | None
    world_size: int | None
    overwrite: bool
    update: bool
    previous: str | None
    dry_run: bool
    budget: int | str | None
    min_score: float | None
    sample: int
    max_pixels: int
    max_record_size: int | str
    max_expansion: int

    alternatives: ClassVar = (("shards",), ("shard_size",))

    def __post_init__(self) -> None:
        self._check_ranges()
        self._check_combinations()
        self._check_splits()
        self._check_shard_name()
        _ = self.background_colour  # parsing it checks it

    def _check_ranges(self) -> None:
        for name, (low, high) in {"quality": (1, 100), "png_level": (0, 9)}.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise ConfigError(f"{name} runs from {low} to {high}, not {value}")
        for name in ("shards", "limit", "workers", "sample", "max_pixels", "max_expansion"):
            value = getattr(self, name)
            numbers = value.values() if isinstance(value, dict) else [value]
            for number in numbers:
                if isinstance(number, int) and number < 1:
                    raise ConfigError(f"{name} must be at least 1, not {number}")
        for name in ("shard_size", "budget", "max_record_size"):
            try:
                if (value := getattr(self, name)) is not None and parse_size(value) < 1:
                    raise ValueError("it must be above 0")
            except ValueError as error:
                raise ConfigError(f"{name}: {error}") from None
        if not math.isfinite(self.min_score or 0):
            raise ConfigError(f"min_score must be a finite number, not {self.min_score}")
        if self.value_range and not self.value_range[0] < self.value_range[1]:
            raise ConfigError("value_range is [black,white], with black the lower")
        if self.limits.record_size >= 2**31:
            raise ConfigError("max_record_size must be under 2GiB, the limit of protobuf")

    def _check_combinations(self) -> None:
        if self.shards is not None and self.shard_size is not None:
            raise ConfigError("shards and shard_size both set the number of shards", "give one")
        choosers = [name for name in ("budget", "min_score") if getattr(self, name) is not None]
        if len(choosers) > 1:
            raise ConfigError("budget and min_score both choose the quality", "give one")
        if choosers and self.format in ("png", "raw"):
            hint = "use format=jpeg, webp or avif"
            raise ConfigError(f"{choosers[0]} chooses a quality, and {self.format} has none", hint)
        if self.update and self.previous:
            raise ConfigError("update=true means that the output is its own previous", "give one")

    def _check_splits(self) -> None:
        if self.splits is None:
            if self.group or self.group_pattern:
                raise ConfigError("a group needs splits", "add splits={train:0.9,validation:0.1}")
            return
        for name, share in self.splits.items():
            if not SPLIT_NAME.fullmatch(name) or not share > 0:
                raise ConfigError(
                    f"splits: {name}:{share:g} is not a plain name with a share above 0"
                )
        if not math.isclose(total := sum(self.splits.values()), 1, abs_tol=0.011):
            raise ConfigError(f"the shares of splits add up to {total:g}, not 1")
        try:
            re.compile(self.group_pattern or "")
        except re.error as error:
            raise ConfigError(f"group_pattern is not a regular expression: {error}") from None

    def _check_shard_name(self) -> None:
        if self.shard_name is None:
            return
        hint = "such as shard_name='{split}{index:02d}-{records}.tfrec'; {shards} is their number"
        try:
            first, second = (
                self.shard_name.format(split="train", index=i, shards=2, records=1) for i in (0, 1)
            )
        except (LookupError, ValueError, AttributeError, TypeError) as error:
            raise ConfigError(f"shard_name cannot be filled in: {error}", hint) from None
        if first == second or "/" in first or first.startswith("."):
            raise ConfigError("shard_name must be a plain file name with {index} in it", hint)

    def affecting_bytes(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Return the entries of a config that can change the output's bytes under this format."""
        unused = {*NO_EFFECT_ON_BYTES, *unused_settings(self.format)}
        return {key: value for key, value in config.items() if key not in unused}

    @property
    def limits(self) -> Limits:
        """The limits on what is read and decoded."""
        return Limits(self.max_pixels, parse_size(self.max_record_size), self.max_expansion)

    @property
    def background_colour(self) -> tuple[int, int, int]:
        """The setting `background` as red, green and blue."""
        digits = {"white": "ffffff", "black": "000000", "gray": "808080", "grey": "808080"}
        text = digits.get(self.background.lower(), self.background.removeprefix("#"))
        if not re.fullmatch("[0-9a-fA-F]{6}", text):
            raise ConfigError("background is white, black, grey or a colour such as '#7c7468'")
        red, green, blue = bytes.fromhex(text)
        return red, green, blue

    @property
    def keeps_shards(self) -> bool:
        """Whether an input of records keeps its shards and the order of their records."""
        return not (self.shards or self.shard_size or self.shuffle or self.splits)

    @property
    def keeps_shard_names(self) -> bool:
        """Whether an input of records keeps its shards, and no template renames them."""
        return self.keeps_shards and not self.shard_name
