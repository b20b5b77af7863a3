"""A finished study in Python: its tables, trials, figures and networks."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from parafovea.analysis.names import append_target
from parafovea.analysis.results import Predictions, read_arrays
from parafovea.data.manifest import Manifest
from parafovea.errors import ParafoveaError, format_choice_error
from parafovea.experiments.registry import GENERALIZATION
from parafovea.jobs.figure_specs import list_figures
from parafovea.jobs.models import (
    list_check_artifacts,
    list_extractor_artifacts,
    read_extractor_weights,
)
from parafovea.migrations.format1_tables import read_upgraded_rows
from parafovea.planner.result_checker import ResultChecker
from parafovea.planner.study_state import load_study
from parafovea.readers.comparisons import read_headline_epochs
from parafovea.readers.tables import COLUMNS, get_column_type
from parafovea.schema import parse_settings, to_config
from parafovea.study import plugin_copies
from parafovea.study.artifact_metadata import read_artifact_metadata
from parafovea.study.figure_settings import FigureSettings
from parafovea.study.model import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch import nn

DTYPES = {str: "string", int: "Int64", bool: "boolean", float: "float64"}


def load(folder: str | PathLike[str]) -> Results:
    """Open a study's directory, such as `results/oliva8`. Nothing in it is changed."""
    root = Path(folder).expanduser().absolute()
    if not root.is_dir():
        raise ParafoveaError(
            f"{root} is not a directory. Pass a study's directory, such as results/demo."
        )
    return Results(load_study(root))


def _check_choice(parameter: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise ParafoveaError(f"{parameter}: {format_choice_error(value, choices)}")


def _make_table_property(name: str) -> cached_property[pd.DataFrame]:
    return cached_property(lambda results: results.table(name))


class Results:
    """Each table is a data frame whose first column, `study`, holds the study's name."""

    accuracy = _make_table_property("accuracy")
    learning = _make_table_property("learning")
    measures = _make_table_property("measures")
    tests = _make_table_property("tests")
    hypotheses = _make_table_property("hypotheses")
    claims = _make_table_property("claims")
    sigmas = _make_table_property("sigmas")
    image_quality = _make_table_property("image_quality")

    def __init__(self, study: Study) -> None:
        self._study = study
        self.settings = study.settings
        self._check_file = ResultChecker(study).check_file
        self.name = study.settings.name
        self.folder = study.paths.root
        self.classes = study.classes

    def __repr__(self) -> str:
        return f"parafovea.load({str(self.folder)!r})"

    def table(self, name: str) -> pd.DataFrame:
        """Read a table anew. Empty numeric cells are missing values, and empty text is ""."""
        _check_choice("table", name, COLUMNS)
        study = self._study
        rows = []
        if name != "hypotheses" or study.has_hypotheses:
            self._check_file(study.paths.get_table_file(name))
            rows = read_upgraded_rows(study, name)
        types = {column: DTYPES[get_column_type(name, column)] for column in COLUMNS[name]}
        frame = pd.DataFrame(rows, columns=COLUMNS[name]).astype(types)
        frame.insert(0, "study", pd.Series(self.name, frame.index, "string"))
        if "level" in frame:
            is_generalization = frame["experiment"] == GENERALIZATION
            frame["tested_on"] = frame["level"].where(is_generalization, "")
            frame["level"] = (
                frame["level"].where(~is_generalization, "nan").to_numpy(str).astype(float)
            )
        return frame

    def trials(
        self, experiment: str, backbone: str | None = None, system: str | None = None
    ) -> pd.DataFrame:
        """Return an experiment's predictions, one per row, by default of all networks."""
        study = self._study
        _check_choice("experiment", experiment, self.settings.experiments)
        if backbone is not None:
            _check_choice("backbone", backbone, self.settings.backbones)
        backbones = [backbone] if backbone else list(self.settings.backbones)
        pairs = [pair for name in backbones for pair in product([name], study.list_systems(name))]
        if system is not None:
            _check_choice("system", system, dict.fromkeys(name for _, name in pairs))
            pairs = [pair for pair in pairs if pair[1] == system]
        frames = [self._read_trials(experiment, *pair) for pair in pairs]
        return pd.concat(frames, ignore_index=True)

    @cached_property
    def _manifest(self) -> Manifest:
        return Manifest.read(self._check_file(self._study.paths.manifest_file))

    @cached_property
    def _image_paths(self) -> np.ndarray:
        return np.array([row.path for row in self._manifest.rows], object)

    @property
    def test_images(self) -> pd.DataFrame:
        """The `path` and `class` of each test image, in the row order of `extract_features`."""
        rows = [(row.path, row.label) for row in self._manifest.rows if row.split == "test"]
        return pd.DataFrame(rows, columns=["path", "class"], dtype="string")

    def _read_trials(self, experiment: str, backbone: str, system: str) -> pd.DataFrame:
        path = self._check_file(
            self._study.paths.get_predictions_file(experiment, backbone, system)
        )
        results = Predictions.read_raw(path)
        (manifest_rows,) = read_arrays(path, "manifest_row")
        run, epoch, level, image = np.indices(results.predictions.shape, np.int32).reshape(4, -1)
        predicted = results.predictions.ravel()
        is_generalization = experiment == GENERALIZATION

        def to_categorical(choices: Any, codes: Any) -> pd.Categorical:
            """Save memory, as millions of rows repeat a few strings."""
            return pd.Categorical.from_codes(np.broadcast_to(codes, len(run)), list(choices))

        backbones = list(self.settings.backbones)
        systems = list(self.settings.systems)
        columns = {
            "study": to_categorical([self.name], 0),
            "backbone": to_categorical(backbones, backbones.index(backbone)),
            "system": to_categorical(systems, systems.index(system)),
            "run": run,
            "epoch": np.array(results.epochs, np.int32)[epoch],
            "experiment": to_categorical([experiment], 0),
            "level": np.nan if is_generalization else np.array(results.levels, float)[level],
            "x": results.x[level],
            "tested_on": to_categorical(results.levels, level)
            if is_generalization
            else to_categorical([""], 0),
            "path": to_categorical(self._image_paths[manifest_rows], image),
            "class": to_categorical(results.classes, results.labels[image]),
            "predicted": to_categorical(results.classes, predicted),
        }
        if results.conditions:
            columns["condition"] = pd.Categorical(results.conditions)[level]
        for target, labels in results.targets.items():
            columns[append_target("target", target)] = to_categorical(
                results.classes, labels[level, image]
            )
            columns[append_target("correct", target)] = predicted == labels[level, image]
        return pd.DataFrame(columns)

    @property
    def figures(self) -> list[str]:
        """The names that `figure` takes."""
        return [spec.name for spec in list_figures(self._study)]

    def figure(self, name: str, **settings: Any) -> Figure:
        """Draw a figure anew. `settings` override the keys of `figures` in the study file."""
        from parafovea.figures.drawing import draw_figure

        specs = {spec.name: spec for spec in list_figures(self._study)}
        _check_choice("figure", name, specs)
        config = to_config(self.settings.figures)
        for key, value in settings.items():
            if isinstance(config.get(key), dict) and isinstance(value, dict):
                config[key] = config[key] | value
            else:
                config[key] = value
        figure_settings = parse_settings(FigureSettings, config)
        figure_settings.check_references(self.settings.systems)
        spec = specs[name]
        input_paths = [artifact.path for artifact in spec.list_results()]
        if spec.shows_images:
            for system in self.settings.systems:
                input_paths += self._study.list_shard_files(system)
        for path in input_paths:
            self._check_file(path)
        study = replace(self._study, settings=replace(self.settings, figures=figure_settings))
        return draw_figure(study, spec).figure

    def network(
        self, backbone: str, system: str, run: int = 0, epoch: int | None = None
    ) -> nn.Module:
        """Load a network on the CPU in evaluation mode, by default at its headline checkpoint.

        It takes normalised (N, 3, S, S) images and returns (N, classes) logits. Its attribute
        `normalisation` holds the means and the SDs.
        """
        from parafovea.compute.runtime import Runtime
        from parafovea.experiments.networks import get_loader_class

        study = self._study
        _check_choice("backbone", backbone, self.settings.backbones)
        _check_choice("system", system, study.list_systems(backbone))
        _check_choice("run", run, study.list_runs(backbone, system))
        if epoch is None:
            epoch = read_headline_epochs(study, backbone, system)[run]
        saved_epochs = (
            study.trained_backbones[backbone].saved_epochs
            if backbone in study.trained_backbones
            else [0]
        )
        _check_choice("epoch", epoch, saved_epochs)
        spec = self.settings.backbones[backbone]
        weights = self._check_file(study.get_weights_file(backbone, system, run, epoch))
        for artifact in list_extractor_artifacts(study, backbone):
            self._check_file(artifact.path)
        runtime = Runtime.from_options("cpu", "float32")
        initial_weights = read_extractor_weights(study, backbone)
        # An external checkpoint has no artifact metadata, but its model check does.
        sources = [weights, *(artifact.path for artifact in list_check_artifacts(study, backbone))]
        metadata = next(filter(None, map(read_artifact_metadata, sources)), None)
        lineage = metadata.lineage if metadata else {}
        with plugin_copies.use_recorded_plugin(study, spec.model, spec.params, lineage) as model:
            spec = replace(spec, model=model)
            loader = get_loader_class(spec)(
                spec, self.classes, self.settings.image_size, runtime, initial_weights
            )
            network: Any = loader.load_module(weights)
        network.normalisation = loader.normalisation_statistics
        return network.eval()

    def extract_features(
        self,
        backbone: str,
        system: str,
        layers: str | Sequence[str],
        run: int = 0,
        epoch: int | None = None,
        *,
        tested_on: str | None = None,
        device: str = "cpu",
    ) -> dict[str, np.ndarray]:
        """Return each layer's flattened output as float32, with shape (test images, features).

        `layers` are module names in `network(backbone, system, run, epoch)`. Its inputs are the
        stored test images of the system `tested_on`, which is `system` by default.
        """
        from parafovea.compute.runtime import Runtime
        from parafovea.data.batches import ImageSet, split_into_batches
        from parafovea.data.store import ImageStore
        from parafovea.experiments.evaluator import choose_batch_size
        from parafovea.models.activations import collect_activations
        from parafovea.models.normalisation import InputNormaliser

        runtime = Runtime.from_options(device, "float32")
        network: Any = self.network(backbone, system, run, epoch).to(runtime.device)
        tested_on = tested_on or system
        _check_choice("tested_on", tested_on, self.settings.systems)
        store = ImageStore(list(map(self._check_file, self._study.list_shard_files(tested_on))))
        images = ImageSet(store, self._manifest.get_split_indices("test"), runtime.device)
        size = self.settings.image_size
        batches = split_into_batches(
            np.arange(len(images)), choose_batch_size(size, runtime.device)
        )
        normalise = InputNormaliser(size, runtime, *network.normalisation)
        inputs = map(normalise, images.iterate_batches(batches))
        layer_names = [layers] if isinstance(layers, str) else layers
        return collect_activations(network, layer_names, inputs, len(images))
