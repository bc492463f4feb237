"""Writes a draft recipe as YAML, with an overview of the files and the result of a trial."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import yaml

from tfrecipes.base.errors import DataError, Error
from tfrecipes.base.notes import collecting
from tfrecipes.base.text import count, some
from tfrecipes.builtin.readers.pattern.matching import visible_files
from tfrecipes.builtin.readers.pattern.reader import Pattern
from tfrecipes.config.detect import detect
from tfrecipes.config.recipes import load_recipes, matching_recipes
from tfrecipes.config.registry import entries
from tfrecipes.config.typed import build
from tfrecipes.contracts.conversion import ReaderMembers
from tfrecipes.storage.input import Input
from tfrecipes.tools.init.families import Family
from tfrecipes.tools.init.roles import Roles, read_head

_FAMILIES, _FILES, _LINES = 20, 4, 3  # how many of each the overview shows


class Draft(NamedTuple):
    """The lines of a recipe, and what the user must or should look at in it."""

    lines: list[str]
    warnings: list[str]


class _Trial(NamedTuple):
    """What listing the input with some settings gives."""

    summary: str = ""
    size: int = 0
    error: str = ""
    has_classes: bool = False
    notes: Sequence[str] = ()


def draft_recipe(source: Input) -> Draft:
    """Return a draft recipe for an input. Raises `DataError` if it has no images to describe."""
    with collecting():
        roles = Roles(list(visible_files(source)))
        settings = {key: value for key, value in roles.settings.items() if value}
        trial = _try(settings, source)
        questions, remarks = roles.questions, roles.remarks
        if not trial.error and trial.size != sum(len(family.files) for family in roles.photos):
            questions.append("`image` also matches files that are no samples. Make it narrower.")
        lines = [f"# A draft recipe for {source}, which holds:", *_overview(roles.families), "#"]
        for name in matching_recipes(source):
            shipped = load_recipes(name)[-1].values["reader"]
            if not (shipped_trial := _try(shipped, source)).error:
                lines.append(f"# These settings are those of +recipe={name}, which fits the files.")
                settings, trial, questions, remarks = shipped, shipped_trial, [], []
                break
        reader = _format_reader(source) if questions or trial.error or not roles.photos else None
    if reader:
        lines.append(f"# This is the format of reader={reader}, which needs no templates.")
        base = [f"  - {reader}"] if reader in entries("recipe") else []
        return Draft([*lines, "defaults:", *base, "  - override /reader: auto"], [])
    if not roles.photos:
        raise DataError(f"{source}: holds no images", "check the path")
    if trial.error:
        remarks.append(f"As it stands, it stops: {trial.error}")
    else:
        lines += _comment(f"It gives {trial.summary}.")
    remarks += [f"It warns: {message}" for message in trial.notes]
    if not (trial.error or trial.has_classes or {"files", "tables"} & settings.keys()):
        remarks.append("No labels were found. If the paths hold them, add a field {label}.")
    for remark in remarks:
        lines += _comment(f"CHECK: {remark}")
    lines += ["defaults:", "  - override /reader: pattern", "reader:", *_as_yaml(settings)]
    for question in questions:
        lines += _comment(f"DECIDE: {question}")
    if questions:
        lines.append("undecided: ???  # the recipe runs once this line is deleted")
    return Draft(lines, [*questions, *remarks])


def _format_reader(source: Input) -> str | None:
    """Return the reader of the input's annotation format, such as COCO, if detection finds one."""
    try:
        reader = detect(source)
    except Error:
        return None
    is_format = not ReaderMembers.of(reader.value).generic and reader.name != "segmentation"
    return reader.name if is_format else None


def _try(settings: dict[str, Any], source: Input) -> _Trial:
    splits: Counter[str] = Counter()
    try:
        reader = build(Pattern, settings, "reader.", {})
        with collecting() as notes:
            listing = reader.scan(source)
        for item in listing.items:
            if isinstance(item.data, DataError):
                return _Trial(error=f"{reader.locate(item)}: {item.data.message}")
            splits[item.split] += 1
    except Error as error:
        return _Trial(error=error.message)
    sizes = some(f"{size:,} in {split}" for split, size in sorted(splits.items()))
    names = list(listing.labels.values())
    classes = f"{count(len(names), 'class')} ({some(names, 4)})" if names else "no class names"
    summary = f"{count(splits.total(), 'image')} ({sizes}), and {classes}"
    return _Trial(summary, splits.total(), has_classes=bool(names), notes=notes)


def _overview(families: list[Family]) -> Iterator[str]:
    for family in families[:_FAMILIES]:
        yield f"#   {family.template} ({count(len(family.files), 'file')})"
        for file in family.files[: _FILES if len(family.files) <= 4 * _FILES else 1]:
            if lines := read_head(file).splitlines()[:_LINES]:
                yield f"#     {file.name} starts:"
                yield from (f"#       {line.expandtabs()[:90]}" for line in lines)
    if len(families) > _FAMILIES:
        yield f"#   and {len(families) - _FAMILIES:,} more families of files"


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, 100, initial_indent="# ", subsequent_indent="#   ")


def _as_yaml(settings: dict[str, Any]) -> Iterator[str]:
    """Yield a line for each setting, or for each of its tables or templates."""

    def flow(value: Any) -> str:
        # ASCII alone, so that no terminal's encoding can change a template.
        text = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=10**6)
        return text.strip()[1:-1].replace("${", "\\${")

    for key, value in settings.items():
        if key == "image" and isinstance(value, list) and len(value) == 1:
            (value,) = value
        if key in ("image", "tables") and isinstance(value, list):
            yield from (f"  {key}:", *(f"    - {flow(member)}" for member in value))
        else:
            yield f"  {key}: {flow(value)}"
