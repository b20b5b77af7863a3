"""An experiment that shows whether networks rely on where pixels lie in the codec's grid."""

import torch.nn.functional as F


def shift(batch, pixels):
    """Move the image down and to the right. The grid repeats every four pixels."""
    padded = F.pad(batch.images, (int(pixels), 0, int(pixels), 0), mode="reflect")
    return padded[..., : batch.size, : batch.size]
