"""Small studies and image sets for tests."""

import os
import random
import re
import subprocess
import sys
import tarfile
from collections import Counter

import numpy as np
import torch
import yaml
from PIL import Image

from parafovea.data.batches import ImageSet
from parafovea.data.scene_classes import SCENE_CLASSES
from parafovea.data.store import ImageStore, create_image_dataset
from parafovea.data.synthetic import generate_scene
from parafovea.io import hdf5
from parafovea.jobs import STAGES, get_job_by_key
from parafovea.planner.planning import Planner
from parafovea.project import PROJECT
from parafovea.stages.runner import run_job
from parafovea.transforms.pixels import to_float_images

CPU = torch.device("cpu")
TINY_CONFIG = {
    "name": "tiny",
    "dataset": {
        "classes": list(SCENE_CLASSES[:3]),
        "per_class": {"train": 16, "val": 3, "test": 8},
    },
    "image_size": 64,
    "backbones": {"small": {"epochs": 6, "checkpoints": [0, 1, 6], "batch_size": 8, "lr": 0.01}},
    "runs": 2,
    "experiments": ["generalization"],
    "quality_images": 0,
    "device": "cpu",
}
HYPOTHESES = {
    "<b>learns": {"experiment": "generalization", "measure": "iid", "expect": "reference > 0"},
    "as-robust": {
        "experiment": "scotoma",
        "measure": "retention",
        "expect": "foveation-texture = reference",
        "margin": 2,
    },
}
REFERENCE_ONLY = {"systems": {"reference": {"transform": "reference"}}}
# A study that needs no codec, for tests of what is made when.
PLUGIN_CONFIG = {
    "preset": "laptop",
    "name": "plain",
    "dataset": {"path": "scenes", "per_class": {"train": 4, "val": 1, "test": 2}},
    "image_size": 64,
    "systems": {
        "same": {"transform": "mine.py:same", "input": "source"},
        "dim": {"transform": "mine.py:dim", "input": "source"},
    },
    "backbones": {"small": {"epochs": 2, "resample_count": 0}},
    "runs": 1,
    "experiments": ["generalization"],
    "quality_images": 0,
    "shards": 1,
    "device": "cpu",
}
PLUGIN_SOURCE = """from my_gain import GAIN

def same(images):
    return images

def dim(images):
    return GAIN * images
"""


def generate_scene_pixels(count, size):
    return np.stack([generate_scene(SCENE_CLASSES[i % 5], i, size, 1) for i in range(count)])


def generate_scenes(count, size):
    return to_float_images(generate_scene_pixels(count, size))


def write_image_directory(root, counts, size=64):
    """`counts` gives the images of each subfolder. Every picture differs."""
    pixels = iter(generate_scene_pixels(sum(counts.values()), size))
    for directory, count in counts.items():
        (root / directory).mkdir(parents=True)
        for index in range(count):
            Image.fromarray(next(pixels)).save(root / directory / f"{index:02}.png")
    return root


def create_image_set(path, pixels, device=CPU):
    with hdf5.create_file(path, {}) as file:
        create_image_dataset(file, range(len(pixels)), pixels.shape[1])[:] = pixels
    return ImageSet(ImageStore([path]), np.arange(len(pixels)), device)


def plan_study(config, directory, stages=STAGES):
    """Return a planner, and its plan for the pending jobs of `stages` and their upstream jobs."""
    planner = Planner(config, directory / "results")
    planner.find_pending_jobs()
    list_required_jobs = planner.analysis.list_required_jobs
    selected = [job for job in list_required_jobs(planner.targets) if job.stage in stages]
    required = set(list_required_jobs(selected))
    return planner, planner.build_plan([job for job in planner.jobs if job in required])


def list_pending_jobs(config, directory):
    """Return the keys of the jobs that a run would start."""
    return [job.key for job in plan_study(config, directory)[1].jobs_to_run]


def run_study(config, directory, until="report"):
    """Run the stages through `until` in this process, which avoids importing torch per job."""
    stages = list(STAGES)
    planner, plan = plan_study(config, directory, stages[: stages.index(until) + 1])
    study = planner.apply_plan(plan)
    for job in plan.jobs_to_run:
        run_job(get_job_by_key(study, job.key))
    return study


def extract_format1_study(directory):
    return extract_stored_study(directory, 1)


def extract_stored_study(directory, format_version):
    """A study that fbd4bc2 (1) or e3053cc (2) made, with its inputs, copied without dates."""
    with tarfile.open(PROJECT / f"tests/fixtures/format-{format_version}-study.tar.xz") as tar:
        tar.extractall(directory, filter="data")
    randomize_mtimes(directory)
    config = yaml.safe_load((directory / "study.yaml").read_text())
    if "probe" in config["backbones"]:  # by default it would gain resamples
        config["backbones"]["probe"]["resample_count"] = 0
    return config


def randomize_mtimes(directory):
    generator = random.Random(0)
    for path in sorted(directory.rglob("*")):
        os.utime(path, (0, 1e9 + generator.randrange(10**6)))


def read_visible_files(directory):
    """The bytes of every file that a user sees there."""
    files = (path for path in directory.rglob("[!.]*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


def run_command(*command, status=0):
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == status, result.stdout
    return result.stdout


def build_snakemake_command(config, directory, *arguments):
    (directory / "study.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    executable = [sys.executable, "-m", "snakemake", "-s", PROJECT / "Snakefile", "-d", directory]
    return [*executable, "--configfile", directory / "study.yaml", "--cores", "2", *arguments]


def run_snakemake_command(config, directory, *arguments, fails=False):
    command = build_snakemake_command(config, directory, *arguments)
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert bool(result.returncode) == fails, result.stdout
    return result.stdout


def parse_job_counts(output):
    table = output.partition("Job stats:")[2].partition("total")[0]
    counts = Counter()
    for rule, count in re.findall(r"^(\w+?)(?:_\d+)? +(\d+)$", table, re.M):
        counts[rule] += int(count)
    del counts["all"]
    return counts


def count_planned_jobs(config, directory, *arguments):
    """How many jobs of each rule Snakemake itself would run."""
    return parse_job_counts(run_snakemake_command(config, directory, "--dry-run", *arguments))


def compute_psnr(a, b):
    return -10 * float((a - b).square().mean().log10())
