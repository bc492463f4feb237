"""Runs the steps of inference, and caches a layout for each set of keys in an input."""

from collections.abc import Sequence

from tfrecipes.builtin.schemas.inference.annotations import infer_annotations, infer_coordinates
from tfrecipes.builtin.schemas.inference.candidates import is_encoded_image
from tfrecipes.builtin.schemas.inference.evidence import (
    Evidence,
    KeySet,
    SidecarInfo,
    TestResults,
    key_set_of,
)
from tfrecipes.builtin.schemas.inference.images import infer_aligned, infer_images
from tfrecipes.builtin.schemas.inference.metadata import infer_metadata, infer_scalars
from tfrecipes.builtin.schemas.inference.readings import check_readings
from tfrecipes.builtin.schemas.layout import (
    BY_DECLARATION,
    BY_PLAIN_TEXT,
    BY_STANDARD_KEY,
    Layout,
    is_geometry_as_text,
    is_plain_text,
    stale_remark,
    stale_warning,
)
from tfrecipes.builtin.schemas.settings import SchemaSettings, is_listed, matches_keep
from tfrecipes.model.records.features import Features, byte_values
from tfrecipes.model.records.keys import is_standard_invariant
from tfrecipes.model.records.roles import Role

_MAX_CACHED_LAYOUTS = 1024  # every record may have different keys
_STALE_ADVICE = (
    "declare them with schema.boxes, schema.points, schema.coordinates, schema.images, "
    "schema.masks, schema.shape or schema.keys"
)


class Layouts:
    """Infers and caches the layouts of one input. It keeps test results, but no records.

    Attributes:
        roles: The role of each key, from the first layout with an image in which it has values.
        conclusions: The roles, pixel formats and sidecar facts. Stored fingerprints hash them, so
            a change to their structure makes every update convert all records again.
        scaled: The keys of aligned images that have another size than the main one.
    """

    def __init__(
        self, settings: SchemaSettings, sidecars: SidecarInfo, sampled: Sequence[Features] = ()
    ) -> None:
        self.settings, self.sidecars = settings, sidecars
        self.roles: dict[str, Role] = {}
        self._test_results: TestResults = {}
        self._layouts: dict[KeySet, Layout] = {}
        self._maybe_stale: dict[str, str] = {}  # of all layouts, so that they give one warning
        for key_set in dict.fromkeys(map(key_set_of, sampled)):
            evidence = Evidence(key_set, settings, sidecars, sampled, self._test_results)
            self._layouts[key_set] = layout = _infer_layout(evidence)
            self._test_results |= evidence.new_results
            if layout.images:
                self._maybe_stale |= layout.maybe_stale
                for key, role in layout.roles.items():
                    if key not in evidence.empty:
                        self.roles.setdefault(key, role)
        for layout in self._layouts.values():
            self._set_stale_warning(layout)
        specs = {f.key: f.spec for layout in self._layouts.values() for f in layout.images}
        self.conclusions = sorted(self.roles.items()), sorted(specs.items()), sidecars.for_hashing()
        self.scaled = sorted({key for layout in self._layouts.values() for key in layout.scaled})

    def of(self, features: Features) -> Layout:
        """Return the layout of a record. It is inferred now if no sampled record had its keys."""
        layout = self._layouts.get(key_set_of(features)) or self._infer(
            features, self._test_results
        )
        if layout.images or not _has_encoded_image(features):
            return layout
        return self._infer(features, {})  # the sampled records had no image where this has one

    def _infer(self, features: Features, results: TestResults) -> Layout:
        """Infer a layout from cached test results, running any missing test on this one record."""
        key_set = key_set_of(features)
        evidence = Evidence(key_set, self.settings, self.sidecars, [features], results)
        layout = _infer_layout(evidence)
        self._set_stale_warning(layout)
        # A layout that depends on this record's values must not be reused for other records.
        if not evidence.new_results and len(self._layouts) < _MAX_CACHED_LAYOUTS:
            self._layouts[key_set] = layout
        return layout

    def _set_stale_warning(self, layout: Layout) -> None:
        if layout.maybe_stale:
            remarks = self._maybe_stale | layout.maybe_stale
            layout.stale_warning = stale_warning(remarks, _STALE_ADVICE)


def _has_encoded_image(features: Features) -> bool:
    return any(
        values and is_encoded_image(values[0]) for values in map(byte_values, features.values())
    )


def _infer_layout(evidence: Evidence) -> Layout:
    """Infer the layout for one set of keys. Each step assigns only keys that are still free."""
    settings = evidence.settings
    layout = Layout(evidence.keys, settings.images)
    # A key that is listed in full gets no image or box role. A pattern only silences warnings.
    layout.kept = {key for key in evidence.keys if is_listed(key, settings.keep)}
    infer_images(layout, evidence)
    if layout.images:
        infer_coordinates(layout, evidence)
        infer_metadata(layout, evidence)
        infer_annotations(layout, evidence)
        infer_aligned(layout, evidence)
        check_readings(layout, evidence)
    infer_scalars(layout, evidence)
    _classify_carried(layout, evidence)
    return layout


def _classify_carried(layout: Layout, evidence: Evidence) -> None:
    """Mark each feature that is copied unchanged as geometry-independent or as possibly stale."""
    sidecars = evidence.sidecars
    columns = {key: name for objects in layout.objects for name, key in objects.columns.items()}
    for key in evidence.keys:
        if key in layout.evidence and key not in columns:
            continue
        kept_by = ""
        if matches_keep(key, evidence.settings.keep) or layout.evidence.get(key) == BY_DECLARATION:
            kept_by = BY_DECLARATION
            layout.unparsed_images.pop(key, None)
        elif key in sidecars.geometry_errors:
            layout.geometry_errors.append(sidecars.geometry_errors[key])
        elif key in sidecars.kept:
            kept_by = sidecars.kept[key]
        elif is_standard_invariant(key) or columns.get(key) in ("label", "text"):
            kept_by = BY_STANDARD_KEY
        elif key not in layout.unparsed_images and _is_always_plain_text(key, evidence):
            kept_by = BY_PLAIN_TEXT
            layout.plain_text_keys.append(key)
        if kept_by:
            layout.kept.add(key)
            layout.evidence.setdefault(key, kept_by)
            layout.maybe_stale.pop(key, None)
        elif key not in evidence.empty:
            layout.maybe_stale.setdefault(key, layout.unparsed_images.get(key) or stale_remark(key))


def _is_always_plain_text(key: str, evidence: Evidence) -> bool:
    def test(record: Features) -> bool:
        return is_plain_text(record[key]) and not is_geometry_as_text(key, record[key])

    return evidence.pass_rate("plain text", [key], test) == 1
