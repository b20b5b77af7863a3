"""Generate the Methods section from a study's settings and results."""

import json
import re

from parafovea import __version__, plugins
from parafovea.data.manifest import Manifest
from parafovea.jobs.models import read_extractor_weights
from parafovea.models.settings import TORCHVISION, BackboneConfig, CheckpointConfig, UntrainedConfig
from parafovea.report.formatting import format_count, format_list, join_sentences
from parafovea.report.references import list_references
from parafovea.report.statistical_methods import describe_headline_checkpoint, describe_statistics
from parafovea.report.stimulus_methods import (
    describe_dataset,
    describe_experiments,
    describe_systems,
    describe_watched_files,
    quote_system,
)
from parafovea.study.artifact_metadata import read_artifact_metadata
from parafovea.study.model import Study
from parafovea.training.outputs import get_custom_normalisation
from parafovea.training.settings import ADAM_BETA2, TrainingConfig

PAIRING_SENTENCE = (
    "Training runs were paired across conditions: corresponding runs had the same initial "
    "weights, batch order and random draws."
)
SMALL_NETWORK_DESCRIPTION = (
    "a compact convolutional network: five 3 × 3 convolutions of stride 2 with 24, 48, 64, 96 and "
    "128 channels, each followed by batch normalisation and a ReLU, then dropout "
    "(p = {dropout:g}) and a linear layer, with no pooling"
)
ARCHITECTURE_CITATIONS = {
    r"resnet\d+": "He et al., 2016",
    "alexnet": "Krizhevsky et al., 2012",
    r"vgg\d+(_bn)?": "Simonyan & Zisserman, 2015",
}


def _describe_architecture(spec: BackboneConfig) -> str:
    if spec.model == "small":
        return SMALL_NETWORK_DESCRIPTION.format_map({"dropout": 0.3, **spec.params})
    if plugins.is_plugin(spec.model):
        call = plugins.format_call(spec.model, spec.params)
        return f"defined by {call}{describe_watched_files(spec)}"
    model = spec.model.removeprefix("timm/")
    text = plugins.format_call(model, spec.params)
    for pattern, citation in ARCHITECTURE_CITATIONS.items():
        if re.fullmatch(pattern, model.partition(".")[0]):
            text += f" ({citation})"
    library = "torchvision" if spec.kind.module == TORCHVISION.module else "timm (Wightman, 2019)"
    return f"{text} as implemented in {library}"


def _describe_model(study: Study, name: str) -> str:
    backbones = study.settings.backbones
    subject = f"The model “{name}”" if len(backbones) > 1 else "The model"
    return f"{subject} was {_describe_architecture(backbones[name])}"


def _describe_inputs(study: Study, name: str) -> str:
    spec = study.settings.backbones[name]
    text = "normalised by ImageNet's means and SDs"
    if normalisation := get_custom_normalisation(spec, read_extractor_weights(study, name)):
        means, sds = (", ".join(f"{value:g}" for value in values) for values in normalisation)
        text = f"normalised by means of {means} and SDs of {sds}"
    if spec.kind.may_resize:
        input_size = json.loads(study.paths.get_model_check_file(name).read_bytes())["side"]
        if input_size != study.settings.image_size:
            text += f", and resized to {input_size} px"
    return f"Its inputs were {text}."


def _describe_optimiser(spec: TrainingConfig) -> str:
    rate = f"a learning rate of {spec.lr:g}"
    if spec.schedule == "one_cycle":
        rate = f"a one-cycle learning rate that peaked at {spec.lr:g}"
    elif steps := [epoch for epoch in spec.milestones if epoch < spec.epochs]:
        rate += f", multiplied by {spec.gamma:g} after epoch {format_list(steps)}"
    momentum = "Nesterov momentum" if spec.nesterov else "momentum"
    method = f"stochastic gradient descent ({momentum} {spec.momentum:g}"
    if spec.optimizer == "adamw":
        method = f"AdamW (Loshchilov & Hutter, 2019; β₁ {spec.momentum:g}, β₂ {ADAM_BETA2:g}"
    return f"{method}, weight decay {spec.weight_decay:g}, batches of {spec.batch_size}) and {rate}"


def _describe_state_dict(spec: CheckpointConfig) -> str:
    if spec.state_dict_key:
        return f"Their weights were the entry {spec.state_dict_key} of each checkpoint."
    paths = [path for files in spec.weights.values() for path in files]
    if all(path.endswith(".safetensors") for path in paths):  # these have no nested state dicts
        return ""
    return (
        "Their weights were each checkpoint's main state dict, and not any exponential moving "
        "average (EMA) stored beside it."
    )


def _describe_untrained(study: Study, name: str) -> str:
    spec = study.untrained_backbones[name]
    weights = read_extractor_weights(study, name)
    assert weights
    pooling = {"mean": "mean", "max": "maximum"}[spec.class_pooling]
    entries = [f"{label}: {', '.join(spec.class_map[label])}" for label in study.classes]
    class_map = f" ({'; '.join(entries)})" if sum(map(len, entries)) <= 1500 else ""
    return (
        f", with its published weights (SHA-256 {weights.sha256[:12]}) and no further training. "
        f"It answered with the class whose ImageNet classes had the highest {pooling} "
        f"probability{class_map}. Its intervals cover the sampling of test images alone."
    )


def _describe_backbone(study: Study, name: str) -> str:
    spec = study.settings.backbones[name]
    model = _describe_model(study, name)
    if isinstance(spec, CheckpointConfig):
        counts = format_list(
            f"{len(files)} for {quote_system(study, system)}"
            for system, files in spec.weights.items()
        )
        networks = f"Its networks had been trained beforehand ({counts}), and were not paired."
        sentences = [
            f"{model}.",
            networks,
            _describe_state_dict(spec),
            _describe_inputs(study, name),
        ]
        return join_sentences(*sentences)
    if isinstance(spec, UntrainedConfig):
        return f"{model}{_describe_untrained(study, name)} {_describe_inputs(study, name)}"
    if spec.pretrained and (weights := read_extractor_weights(study, name)):
        checksum = weights.sha256[:12]
        model += f", starting from its published weights (SHA-256 {checksum}) with a new last layer"
    trained_part = "it"
    if spec.train == "head":
        trained_part = "only its last layer, on the centred and scaled features of the frozen rest,"
    return (
        f"{model}. {_describe_inputs(study, name)} For each condition we trained {trained_part} in "
        f"{format_count(study.settings.runs, 'run')} of {format_count(spec.epochs, 'epoch')} "
        f"to minimise cross-entropy, using {_describe_optimiser(spec)}. "
        f"Results are for {describe_headline_checkpoint(study, name)}."
    )


def _describe_networks(study: Study) -> list[str]:
    paragraphs = [_describe_backbone(study, name) for name in study.settings.backbones]
    if study.trained_backbones and len(study.settings.systems) > 1:
        paragraphs.append(PAIRING_SENTENCE)
    return paragraphs


def _describe_software(study: Study) -> str:
    metadata = read_artifact_metadata(study.paths.get_table_file("accuracy"))
    precision = metadata and metadata.lineage.get("precision")
    return join_sentences(
        f"The study was run with Parafovea {__version__}, which builds on PyTorch (Paszke et al., "
        f"2019) and Snakemake (Mölder et al., 2021), with the random seed {study.settings.seed}.",
        f"Networks were computed in {precision} precision." if precision else "",
    )


def generate_methods(study: Study, manifest: Manifest) -> str:
    """Return Methods as plain text, with a blank line between its subsections.

    A subsection has its heading in the first line, and a paragraph in each further line.
    """
    paragraphs_by_heading = {
        "Images": [describe_dataset(study, manifest)],
        "Conditions": describe_systems(study),
        "Networks": _describe_networks(study),
        "Experiments": describe_experiments(study),
        "Statistical analysis": describe_statistics(study) if study.settings.experiments else [],
        "Software": [_describe_software(study)],
    }
    text = "\n\n".join(
        "\n".join([heading, *filter(None, paragraphs)])
        for heading, paragraphs in paragraphs_by_heading.items()
        if any(paragraphs)
    )
    return "\n".join([text, "", "References", *list_references(text)])
