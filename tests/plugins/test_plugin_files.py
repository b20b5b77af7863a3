"""Each plug-in has its own modules, and every file that it loads counts as a setting."""

import compileall
import json
import os
import sys
from pathlib import Path
from types import ModuleType

import pytest
import torch
from safetensors.torch import save_file
from support.helpers import CPU, PLUGIN_CONFIG, generate_scenes, list_pending_jobs, run_study

import parafovea
from parafovea import plugins
from parafovea.compute.runtime import Runtime
from parafovea.errors import ParafoveaError
from parafovea.stages.images import open_store
from parafovea.transforms.kinds import read_transform
from parafovea.transforms.rendering import RenderContext, Renderer

FILL = "def fill(images, **params):\n    return images * 0 + {}\n"


@pytest.fixture(autouse=True)
def _enable_bytecode(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield
    plugins.unload_all()


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def build_config(name="files", **systems):
    systems = {key: entry | {"input": "source"} for key, entry in systems.items()}
    return PLUGIN_CONFIG | {"name": name, "systems": systems, "backbones": {"small": {"epochs": 1}}}


def read_gray_level(study, system):
    return int(open_store(study, system).read([0]).max())


def list_stages(config, directory):
    return {key[0] for key in list_pending_jobs(config, directory)}


@pytest.mark.parametrize("helper", ["helpers.py", "helpers/__init__.py"])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_each_plugin_imports_its_own_module(tmp_path, monkeypatch, helper, is_lazy):
    monkeypatch.chdir(tmp_path)
    imports = "def get():\n    import helpers\n" if is_lazy else "import helpers\ndef get():\n"
    for name in "ab":
        write_files(
            {
                f"{name}/{helper}": f"NAME = {name!r}",
                f"{name}/p.py": imports + "    return helpers.NAME",
            }
        )
    own_helpers = ModuleType("helpers")  # as imported by the caller, from another directory
    own_helpers.__file__ = str(tmp_path / "helpers.py")
    monkeypatch.setitem(sys.modules, "helpers", own_helpers)
    search_path = list(sys.path)
    get_a, get_b = (plugins.load_callable(f"{tmp_path}/{name}/p.py:get") for name in "ab")
    assert [get_a(), get_b(), get_a()] == ["a", "b", "a"]
    assert sys.modules["helpers"] is own_helpers and sys.path == search_path


def test_a_replacement_of_equal_size_and_date_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for value in (1, 2):
        files = {"part.py": f"A = {value}", "p.py": f"from part import A\nf = lambda: (A, {value})"}
        write_files(files)
        for name in files:
            os.utime(name, (1e9, 1e9))
        if value == 1:
            compileall.compile_dir(tmp_path, quiet=1)
        assert plugins.load_callable(f"{tmp_path}/p.py:f")() == (value, value)


# The system, the files, and the file that holds the gray level.
LOADED_FILES = {
    "package": (
        {"transform": "kit.part:fill"},
        {"kit/part.py": "import sys\n" + FILL.format("sys.modules['kit'].LEVEL")},
        ("kit/__init__.py", "LEVEL = {}"),
    ),
    "sys.path": (
        {"transform": "code/p.py:fill"},
        {
            "code/p.py": "import sys, pathlib\n"
            "sys.path.append(str(pathlib.Path(__file__).parents[1] / ('li' + 'b')))\n"
            "from levels import LEVEL\n" + FILL.format("LEVEL")
        },
        ("lib/levels.py", "LEVEL = {}"),
    ),
    "params": (
        {"transform": "p.py:fill", "params": {"nested": ["level.txt"]}},
        {"p.py": FILL.format("float(open(params['nested'][0]).read())")},
        ("level.txt", "{}"),
    ),
    "computed name": (
        {"transform": "p.py:fill"},
        {"p.py": "import numpy\n" + FILL.format("float(numpy.loadtxt(__file__[:-2] + 'txt'))")},
        ("p.txt", "{}"),
    ),
}


@pytest.mark.parametrize("case", LOADED_FILES)
def test_every_loaded_file_is_tracked_and_copied(study_directory, case):
    system, files, (name, template) = LOADED_FILES[case]
    write_files(files | {name: template.format(0.2)})
    config = build_config(filled=system)
    study = run_study(config, study_directory, "train")
    assert read_gray_level(study, "filled") == 51
    copies = (study.paths.root / "plugins").rglob(Path(name).name)
    assert [path.read_text() for path in copies] == [template.format(0.2)]
    assert not {"render", "train"} & list_stages(config | {"name": "reused"}, study_directory)

    write_files({name: template.format(0.4)})
    with pytest.raises(ParafoveaError, match=f"{name}, which a plug-in loaded, has changed"):
        list_pending_jobs(config, study_directory)
    assert {"render", "train"} <= list_stages(config | {"name": "new"}, study_directory)
    assert (
        read_gray_level(run_study(config | {"replace": True}, study_directory, "train"), "filled")
        == 102
    )

    write_files({name: template.format(0.2)})
    assert not {"render", "train"} & list_stages(config, study_directory)


@pytest.mark.parametrize("argument", ["params['weights']", "'level.safetensors'"])
def test_a_file_that_a_compiled_library_opens_is_tracked(study_directory, argument):
    source = "from safetensors.torch import load_file\n" + FILL.format(
        f"load_file({argument})['a']"
    )
    write_files({"p.py": source})
    save_file({"a": torch.tensor(0.2)}, "level.safetensors")
    params = {"weights": "level.safetensors"} if "params" in argument else {}
    config = build_config(filled={"transform": "p.py:fill", "params": params})
    run_study(config, study_directory, "render")
    assert "render" not in list_stages(config, study_directory)
    save_file({"a": torch.tensor(0.4)}, "level.safetensors")
    assert "render" in list_stages(config, study_directory)


def test_equal_plugins_in_two_directories_load_their_own_files(study_directory):
    source = FILL.format("float(open(__file__[:-2] + 'txt').read())")
    write_files({"a/p.py": source, "a/p.txt": "0.2", "b/p.py": source, "b/p.txt": "0.4"})
    a, b = ({"transform": f"{name}/p.py:fill"} for name in "ab")
    study = run_study(build_config(a=a, b=b), study_directory, "render")
    assert [read_gray_level(study, name) for name in "ab"] == [51, 102]
    write_files({"a/q.py": source, "a/q.txt": "0.6"})
    config = build_config("siblings", p=a, q={"transform": "a/q.py:fill"})
    assert read_gray_level(run_study(config, study_directory, "render"), "q") == 153
    assert (
        read_gray_level(run_study(build_config("only-b", b=b), study_directory, "render"), "b")
        == 102
    )


def test_outputs_hidden_files_and_bytecode_are_not_tracked(study_directory):
    source = "import os\ndef fill(images, log):\n    open(log, 'a').write(open('.token').read())\n"
    write_files({"kit/p.py": source + "    return images", ".token": "secret", "log.txt": ""})
    system = {"transform": "kit/p.py:fill", "params": {"log": "log.txt"}, "watch": "kit"}
    config = build_config(filled=system) | {"shards": 2}
    study = run_study(config, study_directory, "train")
    write_files({"log.txt": "", ".token": "other", "kit/__pycache__/p.cpython-314.pyc": ""})
    assert not {"render", "train"} & list_stages(config, study_directory)
    assert [path.name for path in study.paths.root.glob("plugins/*/*")] == ["p.py"]


NETWORK = """import json
from torch import nn

def build(classes):
    activation = getattr(nn, json.load(open("network.json"))["activation"])
    return nn.Sequential(nn.Conv2d(3, 2, 64), activation(), nn.Flatten(), nn.Linear(2, classes))
"""


def test_a_backbones_file_affects_only_its_networks_which_load_from_the_copy(study_directory):
    write_files({"net.py": NETWORK, "network.json": json.dumps({"activation": "Tanh"})})
    backbones = PLUGIN_CONFIG["backbones"] | {"own": {"model": "net.py:build", "epochs": 1}}
    config = PLUGIN_CONFIG | {"backbones": backbones, "seed": 1, "name": "own"}
    run_study(config, study_directory, "train")
    write_files({"network.json": json.dumps({"activation": "ReLU"})})
    pending = list_pending_jobs(config | {"replace": True}, study_directory)
    assert {key[:2] for key in pending if key[0] in ("render", "train")} == {("train", "own")}
    assert isinstance(parafovea.load("results/own").network("own", "dim")[1], torch.nn.Tanh)


def test_load_rejects_a_changed_file_that_a_backbone_opens_by_absolute_path(study_directory):
    source = NETWORK.replace('"network.json"', repr(str(study_directory / "network.json")))
    write_files({"net.py": source, "network.json": json.dumps({"activation": "Tanh"})})
    backbones = {"own": {"model": "net.py:build", "epochs": 1}}
    run_study(PLUGIN_CONFIG | {"backbones": backbones}, study_directory, "train")
    write_files({"network.json": json.dumps({"activation": "ReLU"})})
    with pytest.raises(ParafoveaError, match="has no usable copy"):
        parafovea.load("results/plain").network("own", "dim")


@pytest.mark.parametrize(
    "draw",
    ["np.random.rand()", "random.random()", "np.random.default_rng().random()", "RNG.random()"],
)
def test_random_draws_are_seeded_for_each_batch(tmp_path, draw):
    header = "import random\nimport numpy as np\nRNG = np.random.default_rng()\n"
    (tmp_path / "p.py").write_text(header + FILL.format(draw))
    transform = read_transform({"transform": f"{tmp_path}/p.py:fill"})

    def render_levels(seed, first_rows):
        renderer = Renderer(
            transform, RenderContext((64, 64), Runtime(CPU, torch.float32), seed=seed)
        )
        return [float(renderer(generate_scenes(1, 64), first_row=row).max()) for row in first_rows]

    first, second = render_levels(0, [0, 32])
    assert render_levels(0, [32, 0]) == [second, first]
    assert len({first, second, *render_levels(1, [0])}) == 3
