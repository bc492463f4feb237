"""Runs the steps of inference, and caches a layout for each set of keys in an input."""

from collections.abc import Sequence

from tfrecipes.builtin.schemas.inference import stale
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
from tfrecipes.builtin.schemas.inference.raw_pixels import check_raw_pixels
from tfrecipes.builtin.schemas.layout import (
    Layout,
    stale_warning,
)
from tfrecipes.builtin.schemas.settings import SchemaSettings, is_listed
from tfrecipes.model.records.features import Features, byte_values
from tfrecipes.model.records.roles import Role

_MAX_CACHED_LAYOUTS = 1024  # every record may have different keys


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
        self._sampled: list[Layout] = []  # those with images, which all give one stale warning
        for key_set in dict.fromkeys(map(key_set_of, sampled)):
            evidence = Evidence(key_set, settings, sidecars, sampled, self._test_results)
            self._layouts[key_set] = layout = _infer_layout(evidence)
            if layout.images:
                stale.check_declarations(layout, evidence)
                self._sampled.append(layout)
                for key, role in layout.roles.items():
                    if key not in evidence.empty:
                        self.roles.setdefault(key, role)
            self._test_results |= evidence.new_results
        unmatched = stale.unmatched_declarations(settings, list(sampled))
        for layout in self._layouts.values():
            self._set_stale_warning(layout)
            if unmatched:
                stale.report_unmatched(layout, unmatched, settings)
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
            layouts = self._sampled + ([] if layout in self._sampled else [layout])
            remarks = {key: text for one in layouts for key, text in one.maybe_stale.items()}
            geometry = {key for one in layouts for key in one.likely_geometry}
            advice = stale.advice(layouts, self.settings.coordinates)
            layout.stale_warning = stale_warning(remarks, advice, geometry)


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
        check_raw_pixels(layout, evidence)
    infer_scalars(layout, evidence)
    stale.classify_carried(layout, evidence)
    return layout
