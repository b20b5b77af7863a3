"""Map a study's classes to the outputs of a pretrained ImageNet classifier, and pool them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset
from torch import Tensor, nn

from parafovea.errors import ParafoveaError, format_bullet_list, format_suggestion
from parafovea.models.settings import UntrainedConfig


def _normalise_name(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


class ImageNetClasses:
    """The classes of the ImageNet subset that has `output_count` of them."""

    def __init__(self, model: str, output_count: int) -> None:
        if not (subset := infer_imagenet_subset({"num_classes": output_count})):
            raise ParafoveaError(
                f"{model} was not published as an ImageNet classifier (it has {output_count} "
                "outputs), which `train: none` needs. Use `train: head`."
            )
        info = ImageNetInfo(subset)
        self.descriptions = [info.index_to_description(index) for index in range(output_count)]
        self._indices_by_name: dict[str, list[int]] = defaultdict(list)
        for index, description in enumerate(self.descriptions):
            names = (info.index_to_label_name(index), description, *description.split(","))
            for name in set(map(_normalise_name, names)):
                self._indices_by_name[name].append(index)

    def find_index(self, entry: str) -> int:
        """`entry` is an index from 0, a WordNet ID, or a name that only one class has."""
        if entry.removeprefix("-").isdecimal():
            if not 0 <= int(entry) < len(self.descriptions):
                raise ParafoveaError(f"{entry} is not in 0 to {len(self.descriptions) - 1}.")
            return int(entry)
        name = _normalise_name(entry)
        if not (indices := self._indices_by_name.get(name)):
            suggestion = format_suggestion(name, self._indices_by_name)
            raise ParafoveaError(f"{entry!r} is not an ImageNet class.{suggestion}")
        if len(indices) > 1:
            choices = " or ".join(f"{index} ({self.descriptions[index]})" for index in indices)
            raise ParafoveaError(f"{entry!r} is ambiguous. Write its index: {choices}.")
        return indices[0]


def resolve_class_map(
    config: UntrainedConfig, classes: Sequence[str], output_count: int
) -> dict[str, list[int]]:
    """Return the output indices of each of `classes`, in that order."""
    imagenet = ImageNetClasses(config.model, output_count)
    errors = []
    label_by_index: dict[int, str] = {}
    for label in classes:
        if not (entries := config.class_map.get(label, ())):
            unused_labels = config.class_map.keys() - set(classes)
            errors.append(f"{label}: has no entry.{format_suggestion(label, unused_labels)}")
        for entry in entries:
            try:
                index = imagenet.find_index(entry)
            except ParafoveaError as error:
                errors.append(f"{label}: {error}")
                continue
            if (owner := label_by_index.setdefault(index, label)) != label:
                errors.append(f"{label}: {entry!r} is index {index}, which {owner} already has.")
    if errors:
        raise ParafoveaError(f"class_map is not valid:{format_bullet_list(errors)}")
    indices_by_label: dict[str, list[int]] = {label: [] for label in classes}
    for index, label in sorted(label_by_index.items()):
        indices_by_label[label].append(index)
    return indices_by_label


class ClassPooling(nn.Module):
    """Maps logits (N, outputs) to the log of each class's mean or maximum probability."""

    indices: Tensor  # (class, slot)
    is_padding: Tensor  # (class, slot)

    def __init__(self, indices_by_label: Mapping[str, Sequence[int]], pooling: str) -> None:
        super().__init__()
        rows = [torch.tensor(indices) for indices in indices_by_label.values()]
        padded = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)
        self.register_buffer("indices", padded.clamp(min=0), persistent=False)
        self.register_buffer("is_padding", padded < 0, persistent=False)
        self.pooling = pooling

    def forward(self, logits: Tensor) -> Tensor:
        log_probabilities = logits.float().log_softmax(1)[:, self.indices]
        log_probabilities = log_probabilities.masked_fill(self.is_padding, -torch.inf)
        if self.pooling == "max":
            return log_probabilities.amax(2)
        return log_probabilities.logsumexp(2) - (~self.is_padding).sum(1).log()
