import shutil

import baseline
import pytest
import torch
from support.helpers import (
    HYPOTHESES,
    PLUGIN_CONFIG,
    PLUGIN_SOURCE,
    TINY_CONFIG,
    generate_scenes,
    randomize_mtimes,
    run_study,
    write_image_directory,
)


@pytest.fixture(scope="session")
def photos():
    """(6, 3, 64, 64) generated scenes."""
    return generate_scenes(6, 64)


@pytest.fixture(scope="session")
def authors_codec_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("authors")
    baseline.write_random_codec(directory)
    return directory


@pytest.fixture(scope="session")
def evaluated_study(tmp_path_factory):
    """A tiny study of the four 2021 systems, up to its predictions. Do not change it."""
    config = TINY_CONFIG | {"experiments": ["generalization", "scotoma", "window_conflict"]}
    return run_study(config, tmp_path_factory.mktemp("finished"), until="statistics")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def _plain_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plain")
    write_image_directory(directory / "scenes", {"a": 8, "b": 8})
    (directory / "mine.py").write_text(PLUGIN_SOURCE)
    (directory / "my_gain.py").write_text("GAIN = 0.9\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        run_study(PLUGIN_CONFIG, directory)
    return directory


@pytest.fixture
def study_directory(_plain_study, tmp_path, monkeypatch):
    """The working directory: a finished study of PLAIN, copied without its mtimes."""
    directory = shutil.copytree(_plain_study, tmp_path / "lab", ignore=lambda *_: [".snakemake"])
    randomize_mtimes(directory)
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture(scope="session")
def reported_study(evaluated_study, tmp_path_factory):
    """`evaluated_study` with hypotheses added afterwards, up to its report. Do not change it."""
    directory = tmp_path_factory.mktemp("reported")
    shutil.copytree(evaluated_study.paths.root, directory / "results/tiny")
    return run_study(
        evaluated_study.settings.to_stored_config() | {"hypotheses": HYPOTHESES}, directory
    )
