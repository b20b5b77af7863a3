"""Render a batch of image files, skipping the stimuli that the output directory already holds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from parafovea import plugins
from parafovea.compute.arithmetic import exact_arithmetic
from parafovea.compute.prefetch import prefetch_map
from parafovea.compute.runtime import retain_freed_memory
from parafovea.errors import ParafoveaError
from parafovea.io.files import hash_file
from parafovea.media.colour_headers import is_reinterpreted
from parafovea.stimuli.dependencies import merge_plugin_files
from parafovea.stimuli.fixations import Fixation
from parafovea.stimuli.manifest import FileState, Manifest, ModifiedFileError, open_manifest
from parafovea.stimuli.paths import assign_stems
from parafovea.stimuli.renderer import MatchError, RenderError, StimulusRenderer
from parafovea.stimuli.sources import SourceImage
from parafovea.stimuli.specs import StimulusSpec
from parafovea.transforms.pixels import to_float_images, to_uint8_pixels

MAX_RETAINED_BLOCK_BYTES = 200 * 2**20  # a tile's activations are reused; whole images are not
MAGNIFICATION_WARNING_THRESHOLD = 2


@dataclass
class BatchResult:
    """The outcome of `render_batch`. Only sources that had to be read are listed."""

    written_count: int = 0
    cached_count: int = 0
    errors: list[str] = field(default_factory=list)
    modified_files: list[str] = field(default_factory=list)  # edited by the user, and kept
    magnified_sources: dict[Path, float] = field(default_factory=dict)
    cropped_sources: list[Path] = field(default_factory=list)
    multi_frame_sources: list[Path] = field(default_factory=list)


@dataclass
class _SourceTask:
    path: Path
    stem: str
    sha256: str = ""
    is_reinterpreted: bool = False
    pending_specs: list[StimulusSpec] = field(default_factory=list)
    modified_files: list[str] = field(default_factory=list)
    cached_count: int = 0
    image: SourceImage | None = None
    errors: list[str] = field(default_factory=list)


@exact_arithmetic()
def render_batch(
    sources: Mapping[Path, Path],
    fixations: Mapping[Path, Sequence[Fixation]],
    output_directory: Path,
    renderer: StimulusRenderer,
    report_progress: Callable[[int, int], None] = lambda done_count, total_count: None,
) -> BatchResult:
    """Write the missing or outdated stimuli of each source in `fixations`, and their manifest.

    `sources` is the result of `find_inputs`, and `output_directory` is absolute. An error in one
    source or stimulus does not stop the batch, and is returned in `BatchResult.errors`.
    `report_progress` receives the numbers of processed and of all files.
    """
    retain_freed_memory(MAX_RETAINED_BLOCK_BYTES)
    list_specs = cache(renderer.plan.list_specs)
    specs = {source: list_specs(tuple(points)) for source, points in fixations.items()}
    suffixes = {source: [spec.suffix for spec in specs[source]] for source in specs}
    total_count = sum(map(len, specs.values()))
    done_count = 0
    result = BatchResult()
    with open_manifest(output_directory) as manifest:
        recorded_sources = {name: row["source"] for name, row in manifest.rows.items()}
        stems = assign_stems(sources, suffixes, output_directory, recorded_sources)

        def prepare_task(source: Path) -> _SourceTask:
            return _prepare_task(source, stems[source], specs[source], manifest, renderer)

        for task in prefetch_map(prepare_task, stems):
            _record_task(task, result)
            done_count += len(specs[task.path]) - len(task.pending_specs)
            report_progress(done_count, total_count)
            for spec in task.pending_specs:
                name = task.stem + spec.suffix
                try:
                    _write_stimulus(task, spec, manifest, renderer)
                    result.written_count += 1
                except (RenderError, ModifiedFileError) as error:
                    result.errors.append(f"{name}, from {task.path}: {error}")
                    if isinstance(error, MatchError):  # the old control has another target
                        revisions = renderer.get_revisions(spec, task.is_reinterpreted)
                        manifest.remove_stimulus(name, revisions)
                done_count += 1
                report_progress(done_count, total_count)
    return result


def _prepare_task(
    path: Path,
    stem: str,
    specs: Sequence[StimulusSpec],
    manifest: Manifest,
    renderer: StimulusRenderer,
) -> _SourceTask:
    """Find the pending specs and decode the source if there are any. Runs in a worker thread."""
    task = _SourceTask(path, stem)
    pending_specs: dict[StimulusSpec, None] = {}
    try:
        task.sha256 = hash_file(path)
        task.is_reinterpreted = is_reinterpreted(path)
        for spec in specs:
            name = stem + spec.suffix
            state = manifest.check_file(name)
            is_current = _is_row_current(task, spec, manifest, renderer)
            if state == FileState.MODIFIED and is_current:
                task.modified_files.append(name)
            elif state == FileState.MODIFIED:
                task.errors.append(f"{name}, from {path}: {ModifiedFileError()}")
            elif state == FileState.INTACT and is_current and spec.target not in pending_specs:
                task.cached_count += 1
            else:
                pending_specs[spec] = None
        if pending_specs:
            task.image = renderer.load_source(path, specs)
            task.pending_specs = list(pending_specs)
    except (ParafoveaError, OSError) as error:
        task.errors.append(f"{path}: {str(error).removeprefix(f'{path}: ')}")
    return task


def _is_row_current(
    task: _SourceTask, spec: StimulusSpec, manifest: Manifest, renderer: StimulusRenderer
) -> bool:
    """Return whether the manifest has `spec` with the current source, settings and plug-ins."""
    row = manifest.rows.get(task.stem + spec.suffix)
    cache_key = renderer.build_cache_key(spec, task.sha256, task.is_reinterpreted)
    if not row or row.get("recipe") != cache_key:
        return False
    dependencies = renderer.dependencies
    if not row.get("plugin_files"):  # format 2 did not record them, so they count from now on
        row["plugin_files"] = dependencies.hash_plugin_files(spec, plugins.find_referenced_files)
    return dependencies.is_unchanged(spec, row["plugin_files"])


def _record_task(task: _SourceTask, result: BatchResult) -> None:
    result.cached_count += task.cached_count
    result.errors += task.errors
    result.modified_files += task.modified_files
    if task.image is None:
        return
    placement = task.image.placement
    if placement.magnification > MAGNIFICATION_WARNING_THRESHOLD:
        result.magnified_sources[task.path] = placement.magnification
    if placement.is_cropped:
        result.cropped_sources.append(task.path)
    if task.image.has_more_frames:
        result.multi_frame_sources.append(task.path)


def _write_stimulus(
    task: _SourceTask, spec: StimulusSpec, manifest: Manifest, renderer: StimulusRenderer
) -> None:
    assert task.image
    row = {
        "file": task.stem + spec.suffix,
        "recipe": renderer.build_cache_key(spec, task.sha256, task.is_reinterpreted),
        "revisions": renderer.get_revisions(spec, task.is_reinterpreted),
        "source": str(task.path),
        "source_sha256": task.sha256,
    }
    target = None
    target_files = "{}"
    if spec.target:  # read from disk, because an earlier run may have rendered it
        target_name = task.stem + spec.target.suffix
        is_intact = manifest.check_file(target_name) == FileState.INTACT
        if not is_intact or not _is_row_current(task, spec.target, manifest, renderer):
            raise RenderError(f"it needs an unmodified {target_name} with the current settings.")
        with Image.open(manifest.directory / target_name) as image:
            target = to_float_images(np.array(image)[None], renderer.runtime.device)
        target_files = manifest.rows[target_name]["plugin_files"]
        if spec.is_control:
            row["matched_to"] = target_name
    stimulus, cells = renderer.render_stimulus(task.image, spec, target)
    loaded_files = renderer.dependencies.hash_plugin_files(spec, plugins.list_loaded_files)
    cells["plugin_files"] = merge_plugin_files(loaded_files, target_files)
    manifest.add_stimulus(Image.fromarray(to_uint8_pixels(stimulus)[0].cpu().numpy()), row | cells)
