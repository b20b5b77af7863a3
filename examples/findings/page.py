"""Rewrite the manual's tables of results from the files in docs/findings/.

Each table follows an HTML comment with its key in TABLE_BUILDERS and the files that it reads.
"""

import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import chain, product

import pandas as pd
from collect import FINDINGS_DIRECTORY
from scipy import stats

from parafovea.quality.registry import METRICS
from parafovea.report.formatting import format_number

PAGES = [FINDINGS_DIRECTORY.with_name(name) for name in ("findings.md", "image-quality.md")]
RIVALS = "rivals"
SECOND_RIVALS = "rivals-miniplaces20"
RIVALS_MEASURES = {
    "Accuracy (%)": ("generalization", "iid"),
    "Scotoma retention (%)": ("scotoma", "retention"),
    "Glaucoma retention (%)": ("glaucoma", "retention"),
    "Critical radius (°)": ("aperture", "crossover"),
}
STUDIES_2021 = {
    "2021, `oliva8`, AlexNet": ("oliva8-2021", "alexnet"),
    "2021, `oliva8`, ResNet18": ("oliva8-2021", "resnet18"),
    "2021, `miniplaces20`, AlexNet": ("miniplaces20-2021", "alexnet"),
}
STUDIES = STUDIES_2021 | {"2020, `oliva8`, AlexNet": ("oliva8-2020", "alexnet")}
TEXTURE = "foveation-texture"
BLURS = ("uniform-blur", "foveation-blur")
VERDICTS = ("replicated", "contradicted", "inconclusive")
OCCLUSIONS = ("scotoma", "glaucoma", "left2right", "top2bottom")
CLASS_COUNTS = {"oliva8": 8, "miniplaces20": 20}
TABLE_2 = {  # of the 2021 appendix: texture and the two blurs against Reference
    "ssim": (0.58, 0.57, 0.58),
    "mse": (976.78, 458.67, 507.35),
    "mi": (1.40, 1.86, 1.84),
    "ms_ssim": (0.20, 0.36, 0.36),
    "cw_ssim": (0.74, 0.98, 0.98),
    "fsim": (0.76, 0.69, 0.67),
    "vsi": (0.93, 0.91, 0.91),
    "gmsd": (0.19, 0.19, 0.22),
    "nlpd": (0.75, 0.40, 0.45),
    "mad": (166.77, 182.19, 185.90),
    "vif": (0.12, 0.12, 0.16),
    "lpips": (0.35, 0.52, 0.54),
    "dists": (0.20, 0.36, 0.35),
}
type Rows = Iterator[list[object]]


@cache
def read_table(study: str, table: str, backbone: str | None = None) -> pd.DataFrame:
    rows = pd.read_csv(FINDINGS_DIRECTORY / study / f"{table}.csv", dtype={"level": str})
    return rows[rows.backbone == backbone] if backbone else rows


def _format_estimate(value: float, low: float, high: float, decimals: int = 1) -> str:
    return "{} [{}, {}]".format(*(format_number(number, decimals) for number in (value, low, high)))


def _format_with_significance(value: float, low: float, high: float) -> str:
    text = _format_estimate(value, low, high)
    return f"**{text}**" if low * high > 0 else text


def build_hypothesis_table(study: str) -> Rows:
    table = read_table(study, "hypotheses")
    labels = {measure: label for label, measure in RIVALS_MEASURES.items()}
    yield ["Measure", "Expected", *(f"`{name}`" for name in table.backbone.unique())]
    for _, rows in table.groupby("hypothesis", sort=False):
        hypothesis = rows.iloc[0]
        cells = []
        for row in rows.iloc:
            estimate = _format_estimate(
                row.value, row.low, row.high, 2 if row.unit == "degrees" else 1
            )
            footnote = "†" if pd.notna(row.fragile) else ""
            cells.append(f"{estimate} {row.verdict}{footnote}")
        margin = f" ± {hypothesis.margin:g}" if hypothesis.margin else ""
        yield [
            labels[hypothesis.experiment, hypothesis.measure],
            hypothesis.expect + margin,
            *cells,
        ]


def build_replication_table() -> Rows:
    yield ["Study", *map(str.title, VERDICTS), "Asymmetry"]
    for label, (study, backbone) in STUDIES.items():
        verdicts = read_table(study, "claims", backbone).verdict
        test = read_table(study, "tests", backbone).query("measure == 'cost'").iloc[0]
        assert (test.a, test.b) in (("standard", "foveation"), ("reference", TEXTURE))
        asymmetry = _format_with_significance(-test.mean_diff, -test.boot_high, -test.boot_low)
        yield [label, *((verdicts == verdict).sum() for verdict in VERDICTS), asymmetry]


def _format_occlusion_differences(study: str, backbone: str, blur: str) -> Iterator[str]:
    """Yield texture − `blur` in AUC and retention. Only runs vary: no predictions are stored."""
    measures = read_table(study, "measures", backbone)
    values = measures.set_index(["experiment", "measure", "system", "run"]).value.sort_index()
    auc = sum(values[name, "auc"] for name in OCCLUSIONS) / len(OCCLUSIONS)
    chance = 100 / CLASS_COUNTS[study.partition("-")[0]]
    for runs in (auc, 100 * (auc - chance) / (values["generalization", "iid"] - chance)):
        interval = stats.ttest_rel(runs[TEXTURE], runs[blur]).confidence_interval()
        yield _format_with_significance((runs[TEXTURE] - runs[blur]).mean(), *interval)


def build_retention_table() -> Rows:
    columns = product(("Uniform blur", "Foveated blur"), ("AUC", "retention"))
    yield ["Study", *map(", ".join, columns)]
    for label, study in STUDIES_2021.items():
        yield [label, *chain(*(_format_occlusion_differences(*study, blur) for blur in BLURS))]


def build_distortion_table() -> Rows:
    scores = read_table("oliva8-quality", "image_quality").set_index(["metric", "system"])["mean"]
    yield ["Metric", "Texture", "Uniform blur", "Foveated blur"]
    for metric, published in TABLE_2.items():
        if metric == "ms_ssim":  # probably a copying error in the paper; see the page
            continue
        decimals = 0 if published[0] > 100 else 2
        pairs = zip(scores[metric][[TEXTURE, *BLURS]], published, strict=True)
        yield [METRICS[metric].label, *(f"{a:.{decimals}f} ({b:.{decimals}f})" for a, b in pairs)]


TABLE_BUILDERS = {
    "hypotheses": partial(build_hypothesis_table, RIVALS),
    "second_hypotheses": partial(build_hypothesis_table, SECOND_RIVALS),
    "replications": build_replication_table,
    "retention": build_retention_table,
    "distortion": build_distortion_table,
}


def rewrite_tables(page: str) -> str:
    def format_table(match: re.Match[str]) -> str:
        header, *rows = TABLE_BUILDERS[match["name"]]()
        lines = (header, ["---"] * len(header), *rows)
        return match["comment"] + "".join(f"| {' | '.join(map(str, row))} |\n" for row in lines)

    return re.sub(r"(?P<comment><!-- (?P<name>\w+):.*-->\n\n)(\|.*\n)+", format_table, page)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(rewrite_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
