"""The layouts of one input."""

from collections.abc import Sequence

from tfrecipes.builtin.schemas import layout as by
from tfrecipes.builtin.schemas.inference.annotations import find_annotations
from tfrecipes.builtin.schemas.inference.candidates import is_encoded
from tfrecipes.builtin.schemas.inference.evidence import (
    Described,
    Evidence,
    Signature,
    Verdicts,
    signature_of,
)
from tfrecipes.builtin.schemas.inference.images import find_images
from tfrecipes.builtin.schemas.inference.metadata import find_metadata, find_scalars
from tfrecipes.builtin.schemas.layout import (
    Layout,
    is_plain_text,
    is_vouched_for,
    remark,
    stale_warning,
)
from tfrecipes.builtin.schemas.settings import SchemaSettings
from tfrecipes.model.records import keys as names
from tfrecipes.model.records import roles
from tfrecipes.model.records.features import Features, byte_values

_MOST_REMEMBERED = 1024  # every record may have keys of its own
_ADVICE = "declare them with schema.boxes, schema.points, schema.images or schema.masks"


class Layouts:
    """One for each set of keys. It keeps what a sample of records showed, but not the records."""

    def __init__(
        self, settings: SchemaSettings, described: Described, sample: Sequence[Features] = ()
    ) -> None:
        self.settings, self.described = settings, described
        self._verdicts: Verdicts = {}
        self._layouts: dict[Signature, Layout] = {}
        # Of the whole sample, so that all its records give the same answers and the same warning.
        self.roles: dict[str, roles.Role] = {}
        self._unexplained: dict[str, str] = {}
        for signature in dict.fromkeys(map(signature_of, sample)):
            evidence = Evidence(signature, sample, self._verdicts, settings, described)
            self._layouts[signature] = layout = _decide(evidence)
            self._verdicts |= evidence.new
            self._unexplained |= layout.unexplained if layout.images else {}
            for key, role in layout.roles.items():
                if key not in evidence.empty and layout.images:
                    self.roles.setdefault(key, role)
        for layout in self._layouts.values():
            self._add_warning(layout)
        storages = {f.key: f.storage for layout in self._layouts.values() for f in layout.images}
        self.conclusions = sorted(self.roles.items()), sorted(storages.items()), described

    def of(self, features: Features) -> Layout:
        signature = signature_of(features)
        layout = self._layouts.get(signature) or self._decide(signature, features, self._verdicts)
        if layout.images or not any(
            is_encoded(v) for f in features.values() for v in byte_values(f)[:1]
        ):
            return layout
        return self._decide(signature, features, {})  # the sample had no image where this has one

    def _decide(self, signature: Signature, features: Features, known: Verdicts) -> Layout:
        evidence = Evidence(signature, [features], known, self.settings, self.described)
        layout = _decide(evidence)
        self._add_warning(layout)
        # What rests on this record's values must not decide for the next one.
        if not evidence.new and len(self._layouts) < _MOST_REMEMBERED:
            self._layouts[signature] = layout
        return layout

    def _add_warning(self, layout: Layout) -> None:
        if layout.unexplained:
            layout.warning = stale_warning(self._unexplained | layout.unexplained, _ADVICE)


def _decide(evidence: Evidence) -> Layout:
    layout, keep = Layout(evidence.keys), evidence.settings.keep
    layout.kept = {key for key in evidence.keys if key.removesuffix("[]") in keep or key in keep}
    unclaimed = [
        key for key in evidence.keys if key not in evidence.empty and key not in layout.kept
    ]
    find_images(layout, unclaimed, evidence)
    if layout.images:
        find_metadata(layout, evidence)
        find_annotations(layout, evidence)
    find_scalars(layout, evidence)
    _sort_the_rest(layout, evidence)
    return layout


def _sort_the_rest(layout: Layout, evidence: Evidence) -> None:
    """Into what is known not to depend on the geometry, and what may. Columns only lose rows."""
    described, settings = evidence.described, evidence.settings
    columns = {key: name for objects in layout.objects for name, key in objects.columns.items()}
    for key in evidence.keys:
        if key in layout.evidence and key not in columns:
            continue
        why = ""
        if is_vouched_for(key, settings.keep) or layout.evidence.get(key) == by.DECLARED:
            why = by.DECLARED
            layout.left_alone.pop(key, None)
        elif key in described.refusals:
            layout.refusals.append(described.refusals[key])
        elif key in described.kept:
            why = described.kept[key]
        elif names.is_standard_constant(key) or columns.get(key) in ("label", "text"):
            why = by.STANDARD
        elif key not in layout.left_alone and _is_text(key, evidence):
            why = by.PLAIN_TEXT
            layout.texts.append(key)
        if why:
            layout.kept.add(key)
            layout.evidence.setdefault(key, why)
            layout.unexplained.pop(key, None)
        elif key not in evidence.empty:
            layout.unexplained.setdefault(key, layout.left_alone.get(key) or remark(key))


def _is_text(key: str, evidence: Evidence) -> bool:
    return evidence.share("text", [key], lambda record: is_plain_text(record[key])) == 1
