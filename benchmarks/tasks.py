"""One side of one benchmark, in a process of its own. Most return images per second."""

import json
import os
import resource
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean

import baseline
import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torchvision.transforms.functional import to_pil_image, to_tensor

from parafovea import Foveation, plugins
from parafovea.compute.prefetch import prefetch_map
from parafovea.compute.runtime import Runtime
from parafovea.data.batches import ImageSet
from parafovea.data.manifest import Manifest
from parafovea.data.scene_classes import SCENE_CLASSES
from parafovea.data.store import ImageStore, create_image_dataset
from parafovea.data.synthetic import generate_scene
from parafovea.experiments.evaluator import StimulusGenerator, evaluate_networks
from parafovea.experiments.interface import TestSet
from parafovea.experiments.networks import NetworkLoader
from parafovea.io import hdf5
from parafovea.jobs import get_job_by_key
from parafovea.planner.planning import Planner
from parafovea.project import PROJECT
from parafovea.stages.hardware import claim_device, configure_allocator
from parafovea.stages.runner import run_job
from parafovea.study.settings import resolve_settings
from parafovea.training.trainer import Trainer, TrainingData
from parafovea.transforms.codec.downloads import fetch_vgg16

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
CORES = len(os.sched_getaffinity(0))
WORKERS = CORES - 2  # DataLoader processes; on two cores they only add overhead
SIZE = 256
CLASSES = 20
NETWORKS = 10
DISTINCT_IMAGES = 128  # scenes for training and testing; more are links to these
BATCH = 128
TRAINING_IMAGES = 12_800 if ON_GPU else BATCH
TEST_IMAGES = 256 if ON_GPU else 32
RENDERED_IMAGES = {"builtin": 4096 if ON_GPU else 192, "authors": 1024 if ON_GPU else 64}
SAMPLED_PASSES = 71  # a CPU runs one pass in this many; coprime with NETWORKS


def get_precision(variant):
    return "float32" if variant == "float32" else "auto"


@contextmanager
def claim_runtime(variant):
    with claim_device("auto", 1) as device:
        yield Runtime.from_options(device, get_precision(variant))


def run_snakemake(directory, *arguments):
    command = [sys.executable, "-m", "snakemake", "-s", PROJECT / "Snakefile", "-d", directory]
    command += ["--cores", str(CORES), *arguments]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        raise SystemExit(result.stdout)


def measure_throughput(images, function):
    start = time.perf_counter()
    function()
    if ON_GPU:
        torch.cuda.synchronize()
    return images / (time.perf_counter() - start)


def prepare_inputs(directory, variant=""):
    """The same generated scenes as 512 px JPEGs, as 256 px PNGs and in a store."""

    def create_scene(index):
        return Image.fromarray(generate_scene(SCENE_CLASSES[index % 5], index, 2 * SIZE, 0))

    def save_image(path, image, **options):
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, **options)

    def write_source(index):
        """Write a distinct scene for each index, since a study drops near duplicates."""
        image = create_scene(index)
        for codec in (codec for codec, count in RENDERED_IMAGES.items() if index < count):
            save_image(directory / f"{codec}-sources/{index % 2}/{index}.jpg", image, quality=90)
        return image.resize((SIZE, SIZE))

    small = list(prefetch_map(write_source, range(max(RENDERED_IMAGES.values())), CORES))[
        :DISTINCT_IMAGES
    ]
    for index in range(TRAINING_IMAGES):
        path = directory / f"png/{index % 2}/{index}.png"
        if index < DISTINCT_IMAGES:
            save_image(path, small[index])
        else:
            path.hardlink_to(path.with_stem(str(index % DISTINCT_IMAGES)))
    with hdf5.create_file(directory / "store.h5", {}) as file:
        images = create_image_dataset(file, range(TRAINING_IMAGES), SIZE)
        for start in range(0, TRAINING_IMAGES, DISTINCT_IMAGES):
            images[start : start + DISTINCT_IMAGES] = np.stack(small)
    baseline.write_random_codec(directory / "authors")
    fetch_vgg16()
    return f"{CORES} cores, {Runtime.from_options(DEVICE, get_precision(variant)).describe()}"


def render_baseline(directory):
    encoder, decoder = (
        net.to(DEVICE) for net in baseline.write_random_codec(directory / "authors")
    )
    masks = [
        (cells.to(DEVICE), strength) for cells, strength in baseline.build_masks(2 * SIZE, 2 * SIZE)
    ]
    paths = sorted((directory / "builtin-sources").rglob("*.jpg"))[: 16 if ON_GPU else 2]

    def render_files(paths, variants=(masks, [])):
        for path in paths:
            image = to_tensor(Image.open(path)).to(DEVICE)
            for window_masks in variants:
                noise = baseline.sample_coloured_noise(image)
                result = baseline.render_image(encoder, decoder, image, noise, window_masks)
                to_pil_image(result).save(directory / "out.png")

    render_files(paths[:1], [masks])
    return measure_throughput(len(paths), partial(render_files, paths))


def render_workflow(directory, codec, variant=""):
    """Files in, HDF5 out. On the CPU, through Snakemake and with all start-up counted."""
    config = {
        "preset": "laptop",
        "name": f"render-{time.time_ns()}",
        "dataset": {"path": f"{codec}-sources"},
        "image_size": SIZE,
        "codec": codec,
        "precision": get_precision(variant),
        "shards": 1 if ON_GPU else CORES,
    }
    os.chdir(directory)
    start = Planner(config)
    study = start.study
    count = RENDERED_IMAGES[codec]
    manifest = study.paths.manifest_file
    if ON_GPU:
        start.find_pending_jobs()
        study = start.apply_plan(start.build_plan([]))
        os.environ["OMP_NUM_THREADS"] = str(CORES // 2)
        run_job(get_job_by_key(study, ("select",)))
        return measure_throughput(
            count, partial(run_job, get_job_by_key(study, ("render", "reference", "0")))
        )
    Path("study.json").write_text(json.dumps(config))
    run_snakemake(directory, manifest, "--configfile", "study.json")
    assert len(Manifest.read(manifest).rows) == count
    shards = [study.paths.get_shard_file("reference", k) for k in range(CORES)]
    return measure_throughput(
        count, partial(run_snakemake, directory, *shards, "--configfile", "study.json")
    )


def render_python(directory, batch, variant=""):
    paths = sorted((directory / "png").rglob("*.png"))[:32]
    images = torch.stack([to_tensor(Image.open(path)) for path in paths]).to(DEVICE)
    images = images.repeat(8, 1, 1, 1) if ON_GPU else images[:8]
    foveate = Foveation(precision=get_precision(variant))
    batches = images.split(len(images) if batch == "batch" else 1)
    foveate(images if ON_GPU else images[:1])
    foveate(images[:1])
    return measure_throughput(len(images), lambda: [foveate(part) for part in batches])


def _get_backbone(name):
    return resolve_settings({"preset": "paper2021"}).backbones[name]


def train_baseline(directory, name):
    model = baseline.build_network(name, CLASSES, DEVICE)
    batches = baseline.create_loader(directory / "png", BATCH, WORKERS, True)
    optimiser = torch.optim.SGD(model.parameters(), 1e-3, 0.9, weight_decay=5e-4, nesterov=True)
    first = [part[: BATCH if ON_GPU else 8] for part in next(iter(batches))]
    baseline.train_epoch(model, optimiser, [first], DEVICE)
    return measure_throughput(
        TRAINING_IMAGES, partial(baseline.train_epoch, model, optimiser, batches, DEVICE)
    )


def train_network(directory, name, variant=""):
    with claim_runtime(variant) as runtime:
        configure_allocator(BATCH * _get_backbone(name).kind.size.training_mb, runtime)
        images = ImageSet(ImageStore([directory / "store.h5"]), np.arange(TRAINING_IMAGES), DEVICE)
        labels = np.arange(TRAINING_IMAGES) % 2
        data = TrainingData(images, labels, images, labels, CLASSES)
        trainer = Trainer(
            replace(_get_backbone(name), lr=1e-3), data, 0, runtime, variant == "compiled"
        )
        trainer.train_epoch(1)
        epochs = [2] if ON_GPU else [2, 3]  # on a CPU, memory takes a few steps to reach its peak
        return measure_throughput(
            len(epochs) * TRAINING_IMAGES, lambda: list(map(trainer.train_epoch, epochs))
        )


def evaluate_baseline(directory, name):
    """Every pass costs it the same, so its rate comes from a sample of stimulus files."""
    model = baseline.build_network(name, CLASSES, DEVICE)
    batches = baseline.create_loader(directory / "png", 16, WORKERS)
    baseline.predict_classes(model, [next(iter(batches))], DEVICE)
    return measure_throughput(
        TRAINING_IMAGES, partial(baseline.predict_classes, model, batches, DEVICE)
    )


class PassSampler:
    """Runs a sample of the forward passes, and estimates the duration of the skipped ones."""

    def __init__(self):
        # Both are keyed by batch size.
        self.call_counts = Counter()
        self.seconds = defaultdict(list)

    def __call__(self, network, images):
        self.call_counts[len(images)] += 1
        if self.call_counts[len(images)] % SAMPLED_PASSES != 1:
            return torch.zeros(len(images), dtype=torch.long)
        start = time.perf_counter()
        predictions = network(images)
        self.seconds[len(images)].append(time.perf_counter() - start)
        return predictions

    def estimate_skipped_seconds(self):
        return sum(mean(s) * (self.call_counts[size] - len(s)) for size, s in self.seconds.items())


def evaluate_all(directory, name, variant=""):
    """All experiments of paper2021 on ten networks, with the making of stimuli counted."""
    settings = resolve_settings({"preset": "paper2021"})
    store = ImageStore([directory / "store.h5"])
    state = baseline.build_network(name, CLASSES, "cpu").state_dict()
    save_file(state, directory / "weights.safetensors")
    with claim_runtime(variant) as runtime:
        load = NetworkLoader(_get_backbone(name), list(map(str, range(CLASSES))), SIZE, runtime)
        networks = [load(directory / "weights.safetensors") for _ in range(NETWORKS)]
        labels = np.arange(TEST_IMAGES) * 4 // TEST_IMAGES
        gray = torch.full((3, 1, 1), 0.5, device=DEVICE)
        test_sets = {
            system: TestSet(
                ImageSet(store, np.arange(TEST_IMAGES) + k, DEVICE), labels, lambda: gray, None
            )
            for k, system in enumerate(settings.systems)
        }
        reference_set = test_sets["reference"]
        normalise = load.preprocessor
        sampler = PassSampler()
        experiments = [
            StimulusGenerator(
                kind,
                plugins.load_callable(spec.kind.function),
                spec.levels or list(test_sets),
                reference_set,
                test_sets,
            )
            for kind, spec in settings.experiments.items()
        ]

        def run_experiments(experiments):
            intact = None
            for experiment in experiments:
                intact = evaluate_networks(
                    experiment, networks, normalise, reference_set, intact
                ).intact

        if ON_GPU:
            run_experiments(experiments[:1])
        else:
            for count in (1, TEST_IMAGES):
                networks[0](normalise(reference_set.images[np.arange(count)]))
            networks = [partial(sampler, network) for network in networks]
        passes = NETWORKS * TEST_IMAGES * sum(len(experiment.levels) for experiment in experiments)
        seconds = 1 / measure_throughput(1, partial(run_experiments, experiments))
        return passes / (seconds + sampler.estimate_skipped_seconds())


def run_demo(directory, variant=""):
    """Return the wall-clock and CPU time in minutes."""
    fetch_vgg16()
    start = time.perf_counter()
    run_snakemake(directory, "--config", f"precision={get_precision(variant)}")
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (time.perf_counter() - start) / 60, (usage.ru_utime + usage.ru_stime) / 60


if __name__ == "__main__":
    result = globals()[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
    peak = max(
        resource.getrusage(who).ru_maxrss
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    print(json.dumps({"result": result, "peak_gb": peak / 2**20}))
