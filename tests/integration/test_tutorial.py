"""The tutorial, followed step by step on a few generated scenes."""

import re
import sys
from itertools import product
from pathlib import Path

from PIL import Image
from support.helpers import run_command

from parafovea.data.scene_classes import SCENE_CLASSES
from parafovea.data.synthetic import generate_scene
from parafovea.project import PROJECT

REDUCED_IMAGE_COUNTS = "per_class: {train: 14, val: 2, test: 8}"


def normalize_output(text):
    """Return each line's words, except those that depend on the images and the machine."""
    results = r"\b(supported|inconclusive|contradicted|fragile|s|min)\b|[^A-Za-z\n]"
    return {" ".join(line.split()) for line in re.sub(results, " ", text).splitlines()}


def test_commands_produce_documented_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for kind, index in product(SCENE_CLASSES[:3], range(24)):
        Path("scenes", kind).mkdir(parents=True, exist_ok=True)
        Image.fromarray(generate_scene(kind, index, 128, 0)).save(f"scenes/{kind}/{index}.jpg")
    study = Path("study.yaml")
    outputs = []
    page = (PROJECT / "docs/tutorial.md").read_text(encoding="utf-8")
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.S):
        if language == "yaml":
            study.write_text(re.sub("per_class: .*", REDUCED_IMAGE_COUNTS, block))
        elif language == "diff":
            old, new, added = (line[1:] for line in block.splitlines(keepends=True))
            study.write_text(study.read_text().replace(old, new) + added)
        elif language == "sh":
            program, *arguments = block.split()
            outputs.append(run_command(Path(sys.executable).with_name(program), *arguments))
        elif language == "python":
            outputs.append(run_command(sys.executable, "-c", block))
        else:
            assert normalize_output(block) <= normalize_output(outputs[-1]), outputs[-1]
    assert "texture-is-robust" in outputs[-1] and Path("scotoma.png").exists()
    assert not Path("results/first/replaced").exists()
