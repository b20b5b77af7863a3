"""Render one stimulus at a time, with any transform."""

import json
from collections.abc import Sequence
from dataclasses import astuple, replace
from pathlib import Path

import torch
from torch import Tensor

from parafovea import __version__
from parafovea.compute.runtime import Runtime
from parafovea.errors import ParafoveaError
from parafovea.io.files import derive_seed, hash_json, to_canonical_json
from parafovea.matching.fit import MatchingSample, fit_transform
from parafovea.media.colour_headers import REINTERPRETED_TAG
from parafovea.media.formats import READING_REVISION
from parafovea.schema import build_cache_key, to_config
from parafovea.stimuli.dependencies import DependencyTracker, Fingerprinter
from parafovea.stimuli.manifest import ManifestRow
from parafovea.stimuli.options import FitMode
from parafovea.stimuli.sources import SourceImage, read_source
from parafovea.stimuli.specs import RenderPlan, StimulusSpec, get_transform_label
from parafovea.transforms.codec.codecs import Codec, load_codec
from parafovea.transforms.codec.files import get_codec_revision
from parafovea.transforms.geometry import CENTRE, Point
from parafovea.transforms.kinds import REFERENCE, Adjustable, Transform
from parafovea.transforms.pixels import quantise_images, to_float_images
from parafovea.transforms.rendering import RenderContext, Renderer
from parafovea.transforms.windows import Windows, find_region_boundaries

OUTLINE_COLOUR = (1.0, 0.85, 0.0)


class RenderError(ParafoveaError):
    """One stimulus cannot be rendered. The rest of the batch continues."""


class MatchError(RenderError):
    """A control cannot be matched to its target."""


class StimulusRenderer:
    """Renders the specs of `plan`, and reuses a source's encoding between consecutive calls.

    `codec_name`, `device` and `precision` take the values that a study takes. `fingerprint_file`
    returns the content hash of a plug-in or file that a transform names, or None if it is missing.
    """

    def __init__(
        self,
        plan: RenderPlan,
        codec_name: str,
        device: str,
        precision: str,
        fingerprint_file: Fingerprinter,
    ) -> None:
        self.plan = plan
        self.codec_name = codec_name
        self.runtime = Runtime.from_options(device, precision)
        self._setup = RenderContext((0, 0), self.runtime, codec_name, same_noise=plan.same_noise)
        self._renderers: dict[int, Renderer] = {}  # by id(transform)
        self._source: SourceImage | None = None
        self._tensors_by_zoom: dict[int, Tensor] = {}
        transforms = plan.list_transforms()
        self.dependencies = DependencyTracker(fingerprint_file)
        self._fingerprints = self.dependencies.hash_named_files(transforms)
        self._codec: Codec | None = None
        self._weights_hashes = ""
        if any(transform.is_encoded for transform in transforms):
            self._codec = load_codec(codec_name).move_to_runtime(self.runtime)
            self._weights_hashes = json.dumps(self._codec.hash_weights())

    def get_revisions(self, spec: StimulusSpec, is_reinterpreted: bool) -> str:
        """Return the revisions of the algorithms behind `spec`, as JSON.

        `is_reinterpreted` is the result of `colour_headers.is_reinterpreted` for the source file.
        """
        tagged_revision = f"{READING_REVISION}{REINTERPRETED_TAG}"
        revisions = {
            "image reading": tagged_revision if is_reinterpreted else READING_REVISION,
            get_transform_label(spec.transform): spec.transform.revision,
        }
        if spec.transform.is_encoded:
            revisions |= get_codec_revision(self.codec_name)
        return to_canonical_json(revisions)

    def build_cache_key(
        self, spec: StimulusSpec, source_sha256: str, is_reinterpreted: bool
    ) -> str:
        """Hash all that determines the stimulus. Manifests store this, so its layout is fixed."""
        target = spec.target
        parts = [
            source_sha256,
            build_cache_key(spec.transform, self._fingerprints),
            spec.seed,
            spec.fixation.build_cache_key() if spec.fixation else None,
            self.build_cache_key(target, source_sha256, is_reinterpreted) if target else None,
            astuple(self.plan.viewing),
            self.plan.same_noise,
            self._weights_hashes if spec.transform.is_encoded else "",
            self.runtime.precision,
            self.get_revisions(spec, is_reinterpreted),
        ]
        if self.plan.fit_mode != FitMode.CROP:
            parts.append(self.plan.fit_mode)
        return hash_json(*parts)

    def load_source(self, path: Path, specs: Sequence[StimulusSpec]) -> SourceImage:
        """Read `path` at the sizes that `specs` need. Thread-safe."""
        zooms = {self._setup.get_source_zoom(spec.transform) for spec in specs}
        return read_source(
            path, self.plan, zooms, bool(self._codec and self._codec.resizes_like_study)
        )

    @torch.no_grad()
    def render_stimulus(
        self, source: SourceImage, spec: StimulusSpec, target: Tensor | None
    ) -> tuple[Tensor, ManifestRow]:
        """Return the stimulus, (1, 3, height, width) in [0, 1], and its manifest cells.

        `target` is the image of `spec.target`, in the same layout. Raises RenderError if the
        fixation is invalid for this source, or if a control cannot be matched.
        """
        self._select_source(source)
        self._setup.seed = spec.seed
        transform = spec.transform
        try:
            point = spec.fixation.locate_in_output(source.placement) if spec.fixation else CENTRE
        except ParafoveaError as error:
            raise RenderError(str(error)) from None
        cells = self._describe_stimulus(source, spec, point)
        if target is None:
            if id(transform) not in self._renderers:  # a plug-in may load large weights
                self._renderers[id(transform)] = Renderer(transform, self._setup)
            renderer = self._renderers[id(transform)]
        elif spec.shows_windows:
            return self._draw_windows(target, transform, point), cells
        else:
            renderer, fit_cells = self._match_control(source, transform, target, point)
            cells |= fit_cells
        inputs = self._prepare_inputs(source, transform)
        return renderer(inputs, point, derive_seed(source.content_hash)), cells

    def _select_source(self, source: SourceImage) -> None:
        shape = source.placement.output_shape
        if shape != self._setup.shape:
            field_of_view = self.plan.viewing.get_field_of_view(shape)
            self._setup = replace(self._setup, shape=shape, field_of_view=field_of_view)
            self._renderers = {}
            if self._codec:
                self._setup.codec = self._codec
        if source is not self._source:
            self._source = source
            self._tensors_by_zoom = {}

    def _prepare_inputs(self, source: SourceImage, transform: Transform) -> Tensor:
        """Return the source or its Reference, whichever `transform` takes."""
        zoom = self._setup.get_source_zoom(transform)
        pixels = source.pixels_by_zoom[zoom]
        if transform.is_encoded and source.study_pixels is not None:
            zoom = 0  # a cache key that no real zoom has
            pixels = source.study_pixels
        if zoom not in self._tensors_by_zoom:
            self._tensors_by_zoom[zoom] = to_float_images(pixels[None], self.runtime.device)
        images = self._tensors_by_zoom[zoom]
        if not transform.is_encoded:
            return images
        encoding = self._setup.get_encoding(images)
        if encoding.codec.native_side and not encoding.codec.resizes_like_study:
            # This seeds the same noise at every output size.
            encoding.content_hashes = [source.content_hash]
        return (
            quantise_images(encoding.reference) if transform.input_type == "reference" else images
        )

    def _draw_windows(self, image: Tensor, transform: Transform, point: Point) -> Tensor:
        assert transform.window_scale
        setup = self._setup
        windows = Windows(setup.shape, transform.window_scale, point, setup.field_of_view)
        is_outline = torch.from_numpy(find_region_boundaries(windows.find_dominant_windows())).to(
            image.device
        )
        return torch.where(is_outline, image.new_tensor(OUTLINE_COLOUR).view(3, 1, 1), image)

    def _match_control(
        self, source: SourceImage, control: Transform, target: Tensor, point: Point
    ) -> tuple[Renderer, ManifestRow]:
        assert isinstance(control, Adjustable)
        try:
            sample = MatchingSample.from_tensors(self._prepare_inputs(source, control), target)
            fit = fit_transform(control, self._setup, sample, point)
        except ParafoveaError as error:
            raise MatchError(str(error)) from None
        cells = {
            "metric": control.metric,
            "fitted": " ".join(map(str, fit.values)),
            "target": fit.overall_target,
            "matched": fit.overall_matched,
        }
        return Renderer(control, self._setup, fit.values), cells

    def _describe_stimulus(
        self, source: SourceImage, spec: StimulusSpec, point: Point
    ) -> ManifestRow:
        height, width = self._setup.shape
        cells: ManifestRow = {
            "kind": "windows" if spec.shows_windows else get_transform_label(spec.transform),
            "width": width,
            "height": height,
            "fit": str(self.plan.fit_mode),
            "field_of_view": self._setup.field_of_view,
            "ppd": min(height, width) / self._setup.field_of_view,
            "scale": (spec.target or spec).transform.window_scale or 0,
            "settings": to_canonical_json(to_config(spec.transform)),
            "runtime": self.runtime.describe(),
            "parafovea_version": __version__,
        }
        if spec.transform != REFERENCE:
            cells["seed"] = spec.seed
            cells["same_noise"] = str(self.plan.same_noise).lower()
        if spec.fixation:
            cells["fixation_x"], cells["fixation_y"] = point
            cells["source_x"], cells["source_y"] = source.placement.map_to_source(point)
            cells["gaze_x"] = spec.fixation.x
            cells["gaze_y"] = spec.fixation.y
            cells["gaze_units"] = str(spec.fixation.units)
            cells["gaze_origin"] = str(spec.fixation.origin)
        if spec.transform.is_encoded:
            cells["codec"] = self.codec_name
            cells["codec_sha256"] = self._weights_hashes
        return cells
