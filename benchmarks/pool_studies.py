"""Repeat a study with training and test images that are drawn afresh from one pool.

parafovea run benchmarks/pool.yaml
python benchmarks/pool_studies.py results/pool REGIME TRAIN_SIZE RUNS RESAMPLES STUDY_COUNT OUTPUT

Each study's predictions are written to the directory OUTPUT, for benchmarks/pool_coverage.py.
REGIME is `probe`, `small` or `fine-tuned`. The last two run at half the pool's image size.
"""

import sys
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from parafovea.compute.runtime import Runtime, retain_freed_memory
from parafovea.data.batches import FeatureSet, ImageSet, Indices, split_into_batches
from parafovea.data.manifest import Manifest
from parafovea.experiments.conflict import square_conflict
from parafovea.experiments.interface import Batch, TestSet
from parafovea.experiments.networks import Classifier
from parafovea.experiments.occlusion import GRAY, scotoma
from parafovea.io.files import derive_seed
from parafovea.jobs.models import read_extractor_weights
from parafovea.planner.study_state import load_study
from parafovea.stages.images import open_store
from parafovea.training.bootstrap import draw_bootstrap_sample
from parafovea.training.feature_extractor import FrozenFeatureExtractor, LinearHead
from parafovea.training.optimiser import OPTIMISERS, compute_learning_rate
from parafovea.training.settings import read_backbone
from parafovea.training.trainer import HeadTrainer, Trainer, TrainingData
from parafovea.transforms.pixels import to_uint8_pixels

AREAS = np.linspace(0, 1, 5)  # of the scotoma, and of the conflict's centre
TEST_SIZE = 50  # per class


class ArrayStore:
    """An `ImageStore` in memory."""

    def __init__(self, pixels: Tensor) -> None:
        self.pixels = pixels.numpy()
        self.shape = self.pixels.shape[1:]

    def read(self, indices: Indices, out: np.ndarray) -> None:
        out[:] = self.pixels[indices]


class Pool:
    """One system's images. A rank has one image of each class, and is drawn as a whole."""

    def __init__(self, root: Path, system: str, regime: str) -> None:
        study = load_study(root)
        manifest = Manifest.read(study.paths.manifest_file)
        rows = np.argsort(manifest.labels, kind="stable")
        self.labels = manifest.labels[rows]
        self.class_count = len(manifest.classes)
        self.rank_count = len(rows) // self.class_count
        self.runtime = Runtime.from_options("cpu")
        self.feature_path = root.parent / f"pool-features-{system}.npy"
        self.config = study.trained_backbones["probe"]
        self.extractor_weights = read_extractor_weights(study, "probe")
        pixels = torch.from_numpy(open_store(study, system).read(rows))
        if regime != "probe":
            halves = [F.avg_pool2d(part.permute(0, 3, 1, 2) / 255, 2) for part in pixels.split(64)]
            pixels = to_uint8_pixels(torch.cat(halves))
        if regime == "small":
            self.config = read_backbone("small", {}, 2021)
            self.extractor_weights = None
        elif regime == "fine-tuned":
            self.config = read_backbone(self.config.model, {"pretrained": True}, 2021)
        self.store = ArrayStore(pixels)

    def get_positions(self, ranks: Indices) -> Indices:
        return (self.rank_count * np.arange(self.class_count)[:, None] + ranks).ravel()

    def select_images(self, positions: Indices) -> ImageSet:
        return ImageSet(self.store, positions, self.runtime.device)

    def generate_stimuli(self, positions: Indices) -> tuple[list[Tensor], Indices]:
        """Return the pixels of each scotoma and each partial conflict, and the foveal classes."""
        test_set = TestSet(self.select_images(np.arange(len(self.labels))), self.labels, None, None)
        batch = Batch(test_set, positions)
        conflicts = [square_conflict(batch, area) for area in AREAS[1:-1]]
        images = [scotoma(batch, area) for area in AREAS[:-1]]
        images += [conflict.images for conflict in conflicts]
        return [to_uint8_pixels(level) for level in images], conflicts[0].targets["foveal"]

    def map_stimuli(self, function, positions: Indices) -> Tensor:
        """Return `function` of the stimuli: (all scotomas and then all conflicts, image, ...)."""
        outputs = []
        for batch in split_into_batches(positions, 100):
            levels, _ = self.generate_stimuli(batch)
            outputs.append(torch.stack([function(pixels) for pixels in levels]))
        outputs = torch.cat(outputs, 1)
        # A full scotoma is one gray image, and a conflict's ends are two unchanged test images.
        gray = to_uint8_pixels(torch.full((1, 3, *self.store.shape[:2]), GRAY))
        intact = outputs[:1]
        index_by_position = {position: index for index, position in enumerate(positions)}
        partners = self.foveal_labels[positions] * self.rank_count + positions % self.rank_count
        scotomas, conflicts = outputs.split(len(AREAS) - 1)
        centres = intact[:, [index_by_position[partner] for partner in partners]]
        return torch.cat([scotomas, function(gray).expand_as(intact), intact, conflicts, centres])

    @cached_property
    def foveal_labels(self) -> Indices:
        batches = split_into_batches(np.arange(len(self.labels)), 100)
        return np.concatenate([self.generate_stimuli(batch)[1] for batch in batches])

    @cached_property
    def features(self) -> Tensor:
        """(level, image, feature), computed once and stored beside the pool."""
        if not self.feature_path.exists():
            extractor = FrozenFeatureExtractor(
                self.config,
                self.extractor_weights,
                self.class_count,
                self.store.shape[0],
                self.runtime,
            )
            np.save(self.feature_path, self.map_stimuli(extractor, np.arange(len(self.labels))))
        return torch.from_numpy(np.load(self.feature_path))

    def predict_with_networks(self, samples: Indices, test: Indices, seed: int) -> np.ndarray:
        """Train a network on each row of `samples`, and return (network, level, image)."""
        predictions = []
        for index, sample in enumerate(samples):
            images = self.select_images(sample)
            labels = self.labels[sample]
            data = TrainingData(images, labels, images, labels, self.class_count)
            network_seed = derive_seed(seed, index)
            trainer = Trainer(
                self.config, data, network_seed, self.runtime, False, self.extractor_weights
            )
            for epoch in range(1, self.config.epochs + 1):
                trainer.train_epoch(epoch)
            classes = range(self.class_count)
            classify = Classifier(trainer.model, self.runtime, self.class_count, classes)
            predictions.append(
                self.map_stimuli(lambda pixels: classify(trainer.normalise(pixels)), test)  # noqa: B023
            )
        return torch.stack(predictions).numpy()

    def predict_with_heads(self, samples: Indices, test: Indices, seed: int) -> np.ndarray:
        """As `predict_with_networks`, but train all heads in one batch."""
        generator = np.random.default_rng(seed)
        positions = np.tile(np.arange(samples.shape[1]), (self.config.epochs, len(samples), 1))
        torch.manual_seed(seed)
        heads = [LinearHead(self.features.shape[-1], self.class_count) for _ in samples]
        self._train_heads(heads, samples, generator.permuted(positions, axis=-1))
        features = self.features[:, test]
        with torch.no_grad():
            return torch.stack([head(features).argmax(-1) for head in heads]).numpy()

    def _train_heads(self, heads: list[LinearHead], samples: Indices, orders: Indices) -> None:
        """`orders` is (epoch, head, image), and indexes each head's row of `samples`."""
        inputs = self.features[0][samples]
        for head, features in zip(heads, inputs, strict=True):
            head.fit_standardisation(features)
            features.sub_(head.centre).mul_(head.gain)
        inputs = inputs.flatten(0, 1)
        labels = torch.from_numpy(self.labels[samples]).flatten()
        stack = nn.Module()
        stack.weight = nn.Parameter(torch.stack([head.weight for head in heads]))
        stack.bias = nn.Parameter(torch.cat([head.bias for head in heads]))  # 1-D, so no decay
        optimiser = OPTIMISERS[self.config.optimizer](stack, self.config)
        offsets = samples.shape[1] * np.arange(len(heads))[:, None]
        for epoch, order in enumerate(torch.from_numpy(orders + offsets)):
            batches = order.split(self.config.batch_size, 1)
            for step, batch in enumerate(batches, epoch * len(batches)):
                features = inputs.index_select(0, batch.flatten()).unflatten(0, batch.shape)
                logits = stack.bias.view(len(heads), -1, 1).baddbmm(stack.weight, features.mT)
                (len(heads) * F.cross_entropy(logits, labels[batch])).backward()
                rate = compute_learning_rate(self.config, step, len(batches))
                optimiser.learning_rate.fill_(rate)
                optimiser.step()
        biases = stack.bias.view(len(heads), -1)
        for head, weight, bias in zip(heads, stack.weight, biases, strict=True):
            head.load_state_dict({"weight": weight, "bias": bias}, strict=False)

    def check_batched_training(self, sample: Indices) -> None:
        """Raise unless `_train_heads` gives the weights of the product's `HeadTrainer`."""
        features = self.features[0][sample]
        inputs = FeatureSet(features, self.runtime.device)
        labels = self.labels[sample]
        data = TrainingData(inputs, labels, inputs, labels, self.class_count, False, features)
        expected, batched = (
            HeadTrainer(self.config, data, 0, self.runtime, False, self.extractor_weights)
            for _ in range(2)
        )
        orders = []
        for epoch in range(1, self.config.epochs + 1):
            expected.train_epoch(epoch)
            (generator,) = np.random.default_rng(derive_seed("data", 0, epoch)).spawn(1)
            orders.append([generator.permutation(len(sample))])
        self._train_heads([batched.model], sample[None], np.array(orders))
        torch.testing.assert_close(batched.model.weight, expected.model.weight, atol=1e-4, rtol=0)


def write_studies(root: Path, regime: str, sizes: list[int], output_directory: Path) -> None:
    train_size, run_count, resample_count, study_count = sizes
    pools = [Pool(root, system, regime) for system in ("texture", "blur")]
    pool = pools[0]
    predict = Pool.predict_with_networks
    if regime == "probe":
        pool.check_batched_training(pool.get_positions(np.arange(train_size)))
        predict = Pool.predict_with_heads
    output_directory.mkdir(parents=True, exist_ok=True)
    for seed in range(study_count):
        if (path := output_directory / f"{seed}.npz").exists():
            continue
        # With replacement, or a finite pool would make studies more alike than fresh images do.
        generator = np.random.default_rng([train_size, seed])
        train_ranks = generator.integers(pool.rank_count, size=train_size)
        unused_ranks = np.setdiff1d(np.arange(pool.rank_count), train_ranks)
        train = pool.get_positions(train_ranks)
        test = pool.get_positions(generator.choice(unused_ranks, TEST_SIZE))
        samples = [train] * run_count + [
            train[draw_bootstrap_sample(pool.labels[train], [""] * len(train), seed, index)]
            for index in range(resample_count)
        ]
        predictions = np.array([predict(each, np.array(samples), test, seed) for each in pools])
        np.savez_compressed(
            path,
            predictions=predictions.astype(np.int8),  # (system, network, level, image)
            run_count=run_count,
            areas=AREAS,
            labels=pool.labels[test],
            foveal_labels=pool.foveal_labels[test],
            train=train,
            test=test,
        )


if __name__ == "__main__":
    retain_freed_memory()
    pool_root, regime_name, *counts, output = sys.argv[1:]
    write_studies(Path(pool_root), regime_name, list(map(int, counts)), Path(output))
