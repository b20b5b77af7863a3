"""parafovea.load."""

import re
import subprocess
import sys
from itertools import takewhile

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from support.helpers import extract_format1_study, read_visible_files, run_study

import parafovea
from parafovea.errors import ParafoveaError
from parafovea.project import PROJECT
from parafovea.readers.tables import COLUMNS
from parafovea.stages.images import open_store


@pytest.fixture(scope="module")
def study(evaluated_study):
    return parafovea.load(evaluated_study.paths.root)


def test_levels_are_numbers_and_test_sets_are_names(study):
    accuracy = study.accuracy
    assert len(accuracy.query("experiment == 'scotoma' and level == 0.25")) == 4 * 2
    generalization = accuracy[accuracy.experiment == "generalization"]
    assert generalization.level.isna().all() and set(generalization.tested_on) == set(
        study.settings.systems
    )


def test_an_old_and_a_new_studys_tables_concatenate(study, tmp_path):
    extract_format1_study(tmp_path)
    before = read_visible_files(tmp_path)
    old = parafovea.load(tmp_path / "results/stored")
    for name in COLUMNS:
        combined = pd.concat([old.table(name), study.table(name)])
        assert list(combined.dtypes) == list(study.table(name).dtypes), name
    assert set(pd.concat([old.tests, study.tests]).study) == {"stored", "tiny"}
    assert old.measures.headline.any() and len(old.trials("scotoma"))
    assert old.figure("tiny/scotoma").axes
    assert read_visible_files(tmp_path) == before


def test_network_loads_from_the_stored_copy_of_a_deleted_plugin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = extract_format1_study(tmp_path)
    system = next(iter(config["systems"]))
    with pytest.raises(ParafoveaError, match="run the study once"):
        parafovea.load("results/stored").network("tiny", system)
    run_study(config, tmp_path)
    (tmp_path / "parts.py").unlink()
    network = parafovea.load("results/stored").network("tiny", system)
    assert network(torch.zeros(1, 3, 64, 64)).shape == (1, 2)


@pytest.mark.parametrize(
    ("experiment", "target", "column", "level"),
    [
        ("scotoma", "label", "correct", "level"),
        ("window_conflict", "foveal", "correct_foveal", "level"),
        ("generalization", "label", "correct", "tested_on"),
    ],
)
def test_trials_average_to_the_table(study, experiment, target, column, level):
    keys = ["system", "run", "epoch", level]
    trials = study.trials(experiment).astype({"system": "string", "tested_on": "string"})
    table = study.accuracy.query("experiment == @experiment and target == @target")
    means = 100 * trials.groupby(keys)[column].mean()
    assert list(means) == pytest.approx(list(table.set_index(keys).sort_index().accuracy))
    assert all(row["class"] in row.path for _, row in trials.sample(20, random_state=0).iterrows())


def test_a_network_gives_the_stored_predictions(study, evaluated_study):
    network = study.network("small", "uniform-blur", run=1)
    pixels = torch.from_numpy(open_store(evaluated_study, "uniform-blur").read(range(57, 81)))
    images = (pixels / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    predicted = np.array(study.classes)[network(images.permute(0, 3, 1, 2)).argmax(1)]
    trials = study.trials("scotoma", system="uniform-blur").query("run == 1 and level == 0")
    assert (predicted == trials.predicted).mean() > 0.95  # bfloat16 may turn a near tie
    first = load_file(evaluated_study.paths.get_checkpoint_file("small", "reference", 0, 0))[
        "0.weight"
    ]
    assert torch.equal(study.network("small", "reference", epoch=0)[0].weight, first)


def test_a_figure_takes_its_settings(study):
    figure = study.figure(
        "small/scotoma",
        systems=["uniform-blur", "reference"],
        labels={"reference": "Photo $1$"},
        colours={"reference": "#123456"},
        width=3.3,
        titles=False,
    )
    legend = [text.get_text() for text in figure.legends[0].texts]
    assert legend[:2] == ["uniform-blur", "Photo $1$"] and "foveation-texture" not in legend
    assert figure.get_figwidth() == 3.3 and not figure.get_suptitle()
    line = figure.axes[0].lines[1]
    rows = study.accuracy.query("experiment == 'scotoma' and system == 'reference'")
    assert line.get_color() == "#123456"
    assert list(line.get_ydata()) == pytest.approx(list(rows.groupby("x").accuracy.mean()))
    assert study.figure("small/scotoma").get_suptitle()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.figure("small/scotomo"), "small/scotoma"),
        (lambda s: s.figure("mosaic", systems=["referense"]), "reference"),
        (lambda s: s.figure("mosaic", colours={"reference": "blu"}), "blue"),
        (lambda s: s.figure("mosaic", colors={}), "colours"),
        (lambda s: s.figure("mosaic", width=89), "inches"),
        (lambda s: s.trials("glaucoma"), "scotoma"),
        (lambda s: s.network("small", "reference", run=2), "run"),
        (lambda s: s.network("small", "reference", epoch=3), "epoch"),
        (lambda s: parafovea.load(s.folder.parent), "no study"),
    ],
)
def test_rejects_invalid_argument(study, call, message):
    with pytest.raises(ParafoveaError, match=message):
        call(study)


def test_only_network_imports_torch(study):
    code = f"import sys, parafovea; s = parafovea.load({str(study.folder)!r}); s.tests; "
    code += "s.trials('scotoma'); s.figure('mosaic'); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_manuals_examples_run(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "".join(
        re.findall(r"```python\n(.*?)```", (PROJECT / "docs/python.md").read_text(), re.S)
    )
    namespace = {}
    exec(code.replace("results/demo", str(study.folder)).replace("256", "64"), namespace)
    assert namespace["logits"].shape == (2, 3) and len(namespace["hardest"]) == 5
    assert namespace["dissimilarities"].shape == (24 * 23 // 2,)
    assert namespace["image"].shape == (3, 64, 64) and namespace["label"].tolist() == [0, 1]
    assert namespace["delta"].grad.any() and namespace["second"]["ssim"].shape == (2,)


def test_the_manual_names_every_column():
    page = (PROJECT / "docs/results.md").read_text()
    for name, columns in COLUMNS.items():
        base_columns = takewhile(lambda column: column not in ("fragile", "sweep"), columns)
        assert re.search(rf"`{name}.csv`.*`{', '.join(base_columns)}`", page), name
