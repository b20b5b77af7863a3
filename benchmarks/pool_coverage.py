"""How often the 95 % interval misses, over the studies of benchmarks/pool_studies.py.

python benchmarks/pool_coverage.py STUDY_DIRECTORY [RUNS]

A miss is an interval for texture minus blur that excludes the mean over all studies. With fewer
RUNS than the studies have, the first ones are used. With more, the rate is projected.
"""

import sys
from collections import defaultdict
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy import special

from parafovea.analysis.forecast import project_estimate
from parafovea.analysis.interval import Estimate
from parafovea.analysis.measures import SystemMeasures
from parafovea.analysis.results import Predictions
from parafovea.analysis.sampling import Measure


def build_system_measures(study: dict, system: int, run_count: int) -> dict[str, Measure]:
    labels = study["labels"]
    areas = study["areas"]
    classes = list(map(str, np.unique(labels)))

    def measure_networks(networks: slice, experiment: int, **targets: np.ndarray) -> SystemMeasures:
        predicted = np.split(study["predictions"][system, networks], 2, axis=1)[experiment][:, None]
        targets = {name: np.tile(values, (len(areas), 1)) for name, values in targets.items()}
        levels = list(map(str, areas))
        results = Predictions(
            predicted, predicted[:, :, 0], targets, labels, [1], levels, areas, classes
        )
        return SystemMeasures(str(system), results, 1)

    def measure_experiment(experiment: int, **targets: np.ndarray) -> SystemMeasures:
        measures = measure_networks(slice(run_count), experiment, **targets)
        if study["predictions"].shape[1] == study["run_count"]:
            return measures
        resampled = measure_networks(slice(study["run_count"], None), experiment, **targets)
        return replace(measures, resampled=resampled)

    scotoma = measure_experiment(0, label=labels)
    conflict = measure_experiment(1, foveal=study["foveal_labels"], peripheral=labels)
    return {
        "accuracy": scotoma.list_accuracies("label")[0],
        "scotoma AUC": scotoma.curve_measures["auc"],
        "scotoma retention": scotoma.curve_measures["retention"],
        "cross-over": conflict.curve_measures["crossover"],
    }


def compute_half_widths(estimates: list[Estimate]) -> np.ndarray:
    return np.array([estimate.compute_half_width() for estimate in estimates])


def project_miss_rate(estimates: list[Estimate], run_count: int) -> float:
    """Return the rate in percent with `run_count` runs, from the studies' pooled variances."""
    runs = [estimate.run_variances[0] for estimate in estimates]
    pooled_runs = runs[0]._replace(
        total=np.mean([group.total for group in runs]),
        interaction=np.mean([group.interaction for group in runs]),
    )
    image_variance = np.mean([estimate.image_variance for estimate in estimates])
    pooled = replace(estimates[0], run_variances=(pooled_runs,), image_variance=image_variance)
    projected = project_estimate(pooled, run_count, pooled.image_count)
    total_variance = np.var([estimate.value for estimate in estimates], ddof=1)
    total_variance -= pooled_runs.total - projected.run_variances[0].total
    distance = projected.compute_half_width() / np.sqrt(max(total_variance, 1e-12))
    return 200 * special.ndtr(-distance)


def format_row(name: str, differences: list[Measure], run_count: int) -> str:
    estimates = [difference.compute_estimate() for difference in differences]
    estimates = [estimate for estimate in estimates if not isinstance(estimate, str)]
    conditional = [replace(estimate, resample_count=0) for estimate in estimates]
    values = np.array([estimate.value for estimate in estimates])
    errors = np.abs(values - values.mean())
    old_widths = compute_half_widths(conditional)
    cells = [f"{len(values)} studies", f"SD {values.std(ddof=1):.3g}"]
    cells.append(f"misses {100 * np.mean(errors > old_widths):.1f} %")
    if estimates[0].resample_count:
        new_widths = compute_half_widths(estimates)
        cells.append(f"with resamples {100 * np.mean(errors > new_widths):.1f} %")
        cells.append(f"width × {new_widths.mean() / old_widths.mean():.2f}")
    if run_count > len(differences[0].run_values):
        cells.append(
            f"projected to {run_count} runs {project_miss_rate(conditional, run_count):.0f} %"
        )
    return f"{name}: {', '.join(cells)}"


def print_coverage(directory: Path, run_count: int) -> None:
    studies = [dict(np.load(path)) for path in sorted(directory.glob("*.npz"))]
    differences = defaultdict(list)
    for study in studies:
        used_count = min(run_count, int(study["run_count"]))
        texture, blur = (build_system_measures(study, system, used_count) for system in range(2))
        for name in texture:
            differences[name].append(texture[name] - blur[name])
    for name, measures in differences.items():
        print(format_row(name, measures, run_count))
    for split in ("train", "test"):
        image_sets = [set(study[split].tolist()) for study in studies]
        shares = [len(a & b) / len(a) for a, b in combinations(image_sets, 2)]
        print(f"Two studies share {100 * np.mean(shares):.0f} % of their {split} images.")


if __name__ == "__main__":
    print_coverage(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 10)
