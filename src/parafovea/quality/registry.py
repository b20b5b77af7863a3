"""The metrics, in the order of the tables. Importing this does not import torch."""

from typing import NamedTuple


class Metric(NamedTuple):
    label: str
    higher_is_similar: bool


METRICS = {
    "ssim": Metric("SSIM", True),
    "mse": Metric("MSE", False),
    "mi": Metric("Mutual information", True),
    "ms_ssim": Metric("MS-SSIM", True),
    "cw_ssim": Metric("CW-SSIM", True),
    "fsim": Metric("FSIM", True),
    "vsi": Metric("VSI", True),
    "gmsd": Metric("GMSD", False),
    "nlpd": Metric("NLPD", False),
    "mad": Metric("MAD", False),
    "vif": Metric("VIF", True),
    "lpips": Metric("LPIPS", False),
    "dists": Metric("DISTS", False),
}
LEARNED_METRICS = ("lpips", "dists")  # these need VGG16
