"""The paragraphs of Methods that describe the images, their transforms and the experiments."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import Any

from parafovea import plugins
from parafovea.data.manifest import Manifest
from parafovea.experiments.registry import Experiment
from parafovea.readers.tables import Row, read_rows
from parafovea.report.duplicates import describe_duplicates
from parafovea.report.formatting import format_list, join_sentences
from parafovea.study.model import Study
from parafovea.transforms.declaration import Adjustable

MAX_LISTED_CLASSES = 30
SOURCE_DESCRIPTIONS = {
    "synthetic": "procedurally generated scenes",
    "places365": "scenes from Places365-Standard (Zhou et al., 2018)",
}
AUGMENTATION_DESCRIPTIONS = {
    "crop": "random crops of 70–100% of the area and mirroring",
    "fixations": "one of nine fixations at random",
}
CODEC_DESCRIPTIONS = {
    "builtin": "VGG16 (Simonyan & Zisserman, 2015), pretrained on ImageNet, up to its layer "
    "relu4_1, and a decoder trained on the photographs of BSDS500 (Arbeláez et al., 2011)",
    "deza": "VGG19 (Simonyan & Zisserman, 2015) up to its layer relu4_1, and the decoder "
    "published for foveated style transfer (Deza et al., 2019)",
}
COLOUR_CORRECTION = (
    "To restore colours, the difference between each image and its reconstruction was blurred "
    "(σ = 2 px) and added to every decoded version of it."
)
TEXTURE_METHOD = (
    "Peripheral texture was synthesised by foveated style transfer (Deza et al., 2019; Deza & "
    "Konkle, 2020). Each image was divided into overlapping log-polar pooling windows, whose size "
    "grew in proportion to eccentricity by a scaling factor s (Freeman & Simoncelli, 2011). Within "
    "each window, the encoder's features were interpolated towards those of noise with the same "
    "mean and SD in every channel (Huang & Belongie, 2017), and then decoded. Larger windows were "
    "interpolated further, and the fovea not at all."
)
METRIC_DESCRIPTIONS = {
    "ssim": "structural similarity (SSIM; Wang et al., 2004)",
    "mse": "the mean squared error of luminance",
    "lpips": "LPIPS (Zhang et al., 2018)",
    "dists": "DISTS (Ding et al., 2022)",
}


def quote_system(study: Study, name: str) -> str:
    """Return the system's label in the figures, in quotation marks."""
    return f"“{study.settings.figures.labels.get(name, name)}”"


def describe_watched_files(config: Any) -> str:
    names = [plugins.get_short_name(path) for path in getattr(config, "watch", ())]
    return f" (reading {format_list(names)})" if names else ""


def describe_dataset(study: Study, manifest: Manifest) -> str:
    dataset = study.settings.dataset
    counts = Counter(row.split for row in manifest.rows)
    source = SOURCE_DESCRIPTIONS.get(
        dataset.source, f"images from the collection “{plugins.get_short_name(dataset.path or '')}”"
    )
    classes = manifest.classes
    class_list = f" ({format_list(classes)})" if len(classes) <= MAX_LISTED_CLASSES else ""
    purposes = {"train": "training", "val": "validation", "test": "testing"}
    splits = [f"{counts[split]:,} for {use}" for split, use in purposes.items() if counts[split]]
    short_side = median(min(row.width, row.height) for row in manifest.rows)
    size = study.settings.image_size
    has_groups = any(row.group for row in manifest.rows)
    return join_sentences(
        f"We used {source}, in {len(classes)} classes{class_list}: {format_list(splits)}.",
        "Related images were grouped, and each group lay in one split." if has_groups else "",
        describe_duplicates(study),
        f"The originals had a median short side of {short_side:g} px. They were cropped to a "
        f"central square and rendered at {size} × {size} px, which was taken to span "
        f"{study.settings.field_of_view:g}° of visual angle.",
    )


def _describe_codec(study: Study) -> str:
    transforms = [study.get_transform(name) for name in study.settings.systems]
    if not (any(transform.is_encoded for transform in transforms) or study.scored_renderings):
        return ""
    has_texture = any(transform.needs_codec and transform.window_scale for transform in transforms)
    name = study.settings.codec
    codec = CODEC_DESCRIPTIONS.get(
        name,
        "a VGG network (Simonyan & Zisserman, 2015) up to its layer relu4_1, and the decoder in "
        + plugins.get_short_name(name),
    )
    has_colour_correction = name == "builtin" or name.endswith(".safetensors")
    return join_sentences(
        f"Images were encoded and decoded by a pair of networks: {codec}.",
        "An image that was decoded from unchanged features is called its reconstruction.",
        COLOUR_CORRECTION if has_colour_correction else "",
        TEXTURE_METHOD if has_texture else "",
    )


def _describe_system(study: Study, name: str, match_rows: list[Row]) -> str:
    transform = study.get_transform(name)
    matched_values = [
        row["value"] for row in match_rows if row["system"] == name and row["setting"] != "factor"
    ]
    method = transform.describe_method(matched_values) + describe_watched_files(transform)
    sentences = [f"In the condition {quote_system(study, name)}, {method}."]
    if isinstance(transform, Adjustable) and transform.match:
        has_validation = study.fingerprints.dataset.image_counts["val"]
        images = "validation images" if has_validation else "test images, without their labels,"
        sentences.append(
            f"Its strength was fitted on the {images} to match the distortion of "
            f"{quote_system(study, transform.match)}, as measured by "
            f"{METRIC_DESCRIPTIONS[transform.metric]}."
        )
    augmentations = set(study.settings.systems[name].augment if study.trained_backbones else ())
    if not study.moves_fixation(name):
        augmentations.discard("fixations")
    if augmentations:
        descriptions = (AUGMENTATION_DESCRIPTIONS[key] for key in sorted(augmentations))
        sentences.append(f"Its training images were augmented with {format_list(descriptions)}.")
    return join_sentences(*sentences)


def _describe_image_quality(study: Study) -> str:
    rows = read_rows(study, "image_quality")
    if not rows:
        return ""
    return (
        f"We compared {max(row['n'] for row in rows):,} test images of each condition with their "
        f"reconstructions, by the {len({row['metric'] for row in rows})} image-quality metrics of "
        "an earlier study (Deza & Konkle, 2020)."
    )


def describe_systems(study: Study) -> list[str]:
    match_rows = read_rows(study, "sigmas")
    systems = (_describe_system(study, name, match_rows) for name in study.settings.systems)
    return [_describe_codec(study), join_sentences(*systems), _describe_image_quality(study)]


def _format_levels(levels: Sequence[float]) -> str:
    texts = [f"{level:.4g}".replace("inf", "∞") for level in levels]
    steps = {round(second - first, 5) for first, second in pairwise(levels)}
    if len(steps) == 1 and len(levels) > 3:
        return f"{len(levels)} evenly spaced values from {texts[0]} to {texts[-1]}"
    return format_list(texts)


def _describe_experiment(study: Study, name: str, spec: Experiment) -> str:
    kind = spec.kind
    title = kind.title if name == spec.experiment else f"{kind.title} (“{name}”)"
    if kind.params is None:
        call = plugins.format_call(spec.experiment, spec.params) + describe_watched_files(spec)
        sentences = [f"{title}. The stimuli were generated by {call}."]
    else:
        params = {**kind.params, **spec.params}
        sentences = [f"{title}. {kind.method.format_map(params)}"]
        sentences += [text for key, text in kind.flag_sentences.items() if params[key]]
    if spec.levels:
        unit = f" {spec.x_unit}" if kind.params is None and spec.x_unit else ""
        sentences.append(kind.axis.level_sentence.format(_format_levels(spec.levels) + unit))
    if spec.stimuli_from:
        source = quote_system(study, spec.stimuli_from)
        sentences.append(f"All networks saw the stimuli of the condition {source}.")
    return join_sentences(*sentences)


def describe_experiments(study: Study) -> list[str]:
    experiments = study.settings.experiments
    if not experiments:
        return []
    introduction = (
        "Networks were tested with fixation at the centre and without augmentation, and their "
        "response was the class with the highest score."
    )
    if not all(spec.kind.across_systems for spec in experiments.values()):
        introduction += (
            " Unless stated otherwise, the stimuli for each condition were made from its own "
            "transformed test images."
        )
    return [introduction, *(_describe_experiment(study, *item) for item in experiments.items())]
