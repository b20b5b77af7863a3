"""Does the fast path change a study's results? python benchmarks/precision.py results/NAME

For the first system: how many stored predictions a plain float32 pass repeats, and with --retrain
the test accuracy of the same runs trained in float32. The study must include `generalization`.
"""

import argparse
from pathlib import Path

import baseline
import numpy as np
import torch
from safetensors.torch import load_file

from parafovea.analysis.results import Predictions
from parafovea.compute.runtime import Runtime, retain_freed_memory
from parafovea.data.manifest import Manifest
from parafovea.models.backbones import build_model
from parafovea.planner.study_state import load_study
from parafovea.stages.images import open_store
from parafovea.stages.train import build_trainer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--retrain", action="store_true")
    arguments = parser.parse_args()
    retain_freed_memory()
    study = load_study(arguments.root)
    system = next(iter(study.settings.systems))
    manifest = Manifest.read(study.paths.manifest_file)
    pixels = open_store(study, system).read(manifest.get_split_indices("test"))
    images = torch.stack([baseline.TO_INPUT(image) for image in pixels])

    def predict_float32(backbone, state):
        model = build_model(
            study.settings.backbones[backbone], len(manifest.classes), study.settings.image_size
        )
        model.load_state_dict(state)
        return baseline.predict_classes(
            model, ((batch, None) for batch in images.split(16)), "cpu"
        ).numpy()

    def retrain_float32(backbone, run):
        trainer = build_trainer(
            study, backbone, system, run, Runtime.from_options(precision="float32")
        )
        for epoch in range(1, study.get_headline_epoch(backbone) + 1):
            trainer.train_epoch(epoch)
        return trainer.model.state_dict()

    for backbone in study.settings.backbones:
        stored = Predictions.read(
            study.paths.get_predictions_file("generalization", backbone, system)
        )
        epoch = study.get_headline_epoch(backbone)
        runs = study.list_runs(backbone, system)
        fast_labels = stored.intact[:, stored.epochs.index(epoch)]
        float32_labels = [
            predict_float32(backbone, load_file(study.get_weights_file(backbone, system, k, epoch)))
            for k in runs
        ]
        agreement = (fast_labels == float32_labels).mean()
        print(f"{backbone}: {agreement:.2%} of {fast_labels.size} predictions agree")
        print(f"{backbone}: {(fast_labels == stored.labels).mean():.2%} correct", flush=True)
        if arguments.retrain:
            retrained_labels = np.array(
                [predict_float32(backbone, retrain_float32(backbone, run)) for run in runs]
            )
            accuracy = (retrained_labels == stored.labels).mean()
            print(f"{backbone}: {accuracy:.2%} correct in float32")


if __name__ == "__main__":
    main()
