"""Declares the settings that the readers of tables and of URL lists share."""

from dataclasses import dataclass

from tfrecipes.base.errors import ConfigError


@dataclass(frozen=True)
class TableSettings:
    """How a table's text, labels and splits are read."""

    label: str | None = None
    """The column of classes or regression targets; `none` for no label. Unset: detected."""
    label_separator: str | None = None
    """Splits a cell into several labels, such as ' ' or '|'. A JSON list needs none."""
    labels: str | None = None
    """A labels.txt or manifest.json that numbers the classes."""
    split: str | None = None
    """The column of splits, or of flags such as is_valid. Unset: detected, or the table's name."""
    encoding: str | None = None
    """The table's text encoding. Unset: UTF-8, UTF-16 or Windows-1252, by its content."""

    def __post_init__(self) -> None:
        if self.label_separator == "":
            raise ConfigError("label_separator is empty", "quote a space: \"...separator=' '\"")
