"""Writes a draft recipe as YAML, with an overview of the files and the result of a trial."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import yaml

from tfrecipes.base.errors import DataError, Error
from tfrecipes.base.notes import collecting
from tfrecipes.base.text import count, first_few
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.image_folder import ImageFolder
from tfrecipes.builtin.readers.pattern.matching import visible_files
from tfrecipes.builtin.readers.pattern.reader import Pattern
from tfrecipes.builtin.readers.review import review
from tfrecipes.builtin.readers.review.names import label_fields
from tfrecipes.builtin.readers.review.pairs import Pair, find_pair
from tfrecipes.builtin.readers.review.unread import referring_files
from tfrecipes.builtin.readers.tables.reader import Csv
from tfrecipes.config.detect import detect
from tfrecipes.config.recipes import UNDECIDED, load_recipes, matching_recipes
from tfrecipes.config.registry import entries
from tfrecipes.config.typed import build
from tfrecipes.contracts.conversion import ReaderMembers
from tfrecipes.engine.input_checks import trial_reading
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.model.reading import ListingSummary
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.tools.init.families import Family
from tfrecipes.tools.init.joins import add_tables
from tfrecipes.tools.init.roles import Roles, read_head

_FAMILIES, _FILES, _LINES = 20, 4, 3  # how many of each the overview shows


class Draft(NamedTuple):
    """The lines of a recipe, and what the user must or should look at in it."""

    lines: list[str]
    warnings: list[str]


class _Trial(NamedTuple):
    """What listing the input with some settings gives."""

    listing: ListingSummary | None = None  # None if there is an error
    error: str = ""

    @property
    def size(self) -> int:
        return len(self.listing.items) if self.listing else 0

    @property
    def classes(self) -> Sequence[str]:
        return self.listing.classes if self.listing else ()


@dataclass
class _Candidate:
    """A reader with its settings, their trial, and what the user must decide or should check."""

    reader: str
    settings: dict[str, Any]
    trial: _Trial
    questions: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    recipe: str = ""  # the shipped recipe that the settings come from, if any


def draft_recipe(source: Input) -> Draft:
    """Return a draft recipe for an input. Raises `DataError` if it has no images to describe."""
    with collecting():
        pair, referring = _review_as_folders(source)
        roles = Roles(list(visible_files(source)), pair)
        add_tables(roles, referring)
        roles.ask_about_folders()
        best = _try_templates(roles, source)
        lines = [f"# A draft recipe for {source}, which holds:", *_overview(roles.families), "#"]
        if (roles.is_incomplete or best.trial.error) and not roles.is_ambiguous:
            best = _try_as_table(source, best.trial) or best
        best = _try_shipped_recipes(source) or best
        is_unsettled = best.questions or best.trial.error or not roles.images
        reader = _detect_annotation_reader(source) if is_unsettled else None
    if best.recipe:
        lines.append(f"# These settings are those of +recipe={best.recipe}, which fits the files.")
    if reader:
        lines.append(f"# This is the format of reader={reader}, which needs no templates.")
        base = [f"  - {reader}"] if reader in entries("recipe") else []
        return Draft([*lines, "defaults:", *base, "  - override /reader: auto"], [])
    if not roles.images:
        raise DataError(f"{source}: holds no images", "check the path")
    return _as_draft(best, lines)


def _try_templates(roles: Roles, source: Input) -> _Candidate:
    """Return `reader=pattern` with the templates that the files' roles give."""
    settings = roles.reader_settings()
    trial = _try_settings(settings, source)
    questions = list(roles.questions)
    if not trial.error and trial.size != sum(len(family.files) for family in roles.images):
        questions.append("`image` also matches files that are no samples. Make it narrower.")
    questions += _ask_about_names(trial)
    if trial.listing and not questions:  # a draft is held to the same standard as detection
        questions += _as_questions(review(trial.listing, draws_splits=False))
    return _Candidate("pattern", settings, trial, questions, roles.remarks)


def _try_shipped_recipes(source: Input) -> _Candidate | None:
    """Return the settings of the first shipped recipe that fits the files and lists them."""
    for name in matching_recipes(source):
        settings = load_recipes(name)[-1].values["reader"]
        trial = _try_settings(settings, source)
        if not trial.error:
            return _Candidate("pattern", settings, trial, recipe=name)
    return None


def _as_draft(candidate: _Candidate, heading: list[str]) -> Draft:
    """Return a candidate as a recipe below a heading, with its remarks and questions."""
    settings, trial, questions = candidate.settings, candidate.trial, candidate.questions
    lines, remarks = list(heading), list(candidate.remarks)
    if trial.listing:
        lines += _as_comment(f"It gives {trial.listing.summary()}.")
        remarks += _remarks_on(trial.listing)
    else:
        remarks.append(f"As it stands, it stops: {trial.error}")
    is_annotated = trial.classes or {"files", "tables"} & settings.keys()
    if candidate.reader == "pattern" and not (trial.error or is_annotated or questions):
        remarks.append("No labels were found. If the paths hold them, add a field {label}.")
    remarks = list(dict.fromkeys(remarks))
    for remark in remarks:
        lines += _as_comment(f"CHECK: {remark}")
    lines += ["defaults:", f"  - override /reader: {candidate.reader}"]
    lines += ["reader:", *_as_yaml(settings)] if settings else ["reader: {}"]
    for question in questions:
        lines += _as_comment(f"DECIDE: {question}")
    if questions:
        lines.append(f"{UNDECIDED}: ???  # the recipe runs once this line is deleted")
    return Draft(lines, [*questions, *remarks])


def _remarks_on(listing: ListingSummary) -> Iterator[str]:
    """Yield the reader's warnings, and a remark if it leaves out images."""
    yield from (f"It warns: {message}" for message in listing.notes)
    if unread := _unread_images(listing):
        example = listing.source.relative(unread[0])
        yield f"It leaves out {count(len(unread), 'image')}, such as {example}."


def _detect_annotation_reader(source: Input) -> str | None:
    """Return the reader of the input's annotation format, such as COCO, if detection finds one."""
    try:
        reader = detect(source)
    except Error:
        return None
    is_format = not ReaderMembers.of(reader.value).generic and reader.name != "segmentation"
    return reader.name if is_format else None


def _review_as_folders(source: Input) -> tuple[Pair | None, list[InputFile]]:
    """List the input as class folders; return any pair of images, and unread annotation files."""
    pair = None
    try:
        listing = trial_reading(ImageFolder(), source)
        pair = _find_pair(listing)
        by_kind = referring_files(listing, lacks_splits=set(listing.splits) == {"train"})
    except Error:
        return pair, []
    return pair, [file for files in by_kind.values() for file in files]


def _find_pair(listing: ListingSummary) -> Pair | None:
    """Return two images that detection takes for versions of each other, if there are any."""
    if pair := find_pair(listing):
        return pair
    # What was taken for a class may be a scene, with a folder for each version.
    pair = find_pair(replace(listing, classes=()))
    return pair if pair and paths.parent(pair.image) != paths.parent(pair.partner) else None


def _ask_about_names(trial: _Trial) -> Iterator[str]:
    """Yield a question if the images have no classes, and their names seem to hold some."""
    if trial.listing and (examples := label_fields(trial.listing).examples):
        separators = re.findall(r"(?<=[^._-])[._-]+", paths.stem(examples[0]).partition(".")[0])
        fields = "".join(f"{{part{n}}}{text}" for n, text in enumerate(separators, 1))
        yield (
            f"Names such as {first_few(map(paths.name, examples))} seem to hold labels. "
            "To read them, "
            f"replace {{id}} in `image` with {fields or '{part1}.'}{{id}}, and rename the class's "
            "field {label}. The other fields are kept as features."
        )


def _as_questions(reasons: list[str]) -> list[str]:
    return [
        f"{reason}. If that matters, change `image`, `files` or `tables`." for reason in reasons
    ]


def _try_as_table(source: Input, templates: _Trial) -> _Candidate | None:
    """Return `reader=csv` with its settings, if it is the better reader."""
    # The second column of a table with no header is called `label`, also if it names images.
    for settings in ({}, {"others": ["label"]}):
        trial = _try_settings(settings, source, Csv)
        if not trial.listing or _unread_images(trial.listing) or _loses_classes(templates, trial):
            continue
        reasons = review(trial.listing, draws_splits=False)
        if not reasons or trial.size > templates.size > 0:
            advice = "If that matters, change to reader=pattern, and join the files in `tables`."
            questions = [f"{reason}. {advice}" for reason in reasons]
            if not trial.classes and not settings:
                questions.append("No labels were found. If a column has them, set `reader.label`.")
            return _Candidate("csv", settings, trial, questions)
    return None


def _loses_classes(before: _Trial, after: _Trial) -> bool:
    """Return whether `after` loses the classes. Names such as patient1, patient2 do not count."""
    words = {name.rstrip("0123456789") for name in before.classes}
    are_classes = len(words) > 1 or any(len(word) < 2 for word in words)  # n01440764 is a class
    return are_classes and not after.classes


def _unread_images(listing: ListingSummary) -> list[File]:
    return [file for file in listing.unread if paths.suffix(file.path) in SUFFIXES]


def _try_settings(settings: dict[str, Any], source: Input, plugin: type[Any] = Pattern) -> _Trial:
    """List the input with a reader's settings, and return the listing or its first error."""
    try:
        reader = build(plugin, settings, "reader.", {})
        listing = trial_reading(reader, source)
    except Error as error:
        return _Trial(error=error.message)
    if not listing.failures:
        return _Trial(listing)
    failed = next(item for item in listing.items if isinstance(item.data, DataError))
    where = reader.locate(failed) if isinstance(reader, Pattern) else failed.key
    return _Trial(error=f"{where}: {failed.data.message}")


def _overview(families: list[Family]) -> Iterator[str]:
    """Yield comment lines that list the families, with the first lines of their text files."""
    for family in families[:_FAMILIES]:
        yield f"#   {family.template} ({count(len(family.files), 'file')})"
        for file in family.files[: _FILES if len(family.files) <= 4 * _FILES else 1]:
            if lines := read_head(file).splitlines()[:_LINES]:
                yield f"#     {file.name} starts:"
                yield from (f"#       {line.expandtabs()[:90]}" for line in lines)
    if len(families) > _FAMILIES:
        yield f"#   and {len(families) - _FAMILIES:,} more families of files"


def _as_comment(text: str) -> list[str]:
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
