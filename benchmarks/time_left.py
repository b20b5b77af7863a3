"""Run a study, and compare each estimate of the remaining time with the actual one.

python benchmarks/time_left.py STUDY.yaml [--cores N]

Other load on the machine distorts that comparison. So the jobs are then replayed sequentially,
each taking the CPU time in its log, as on one idle core.
"""

import re
import sys
import time
from collections.abc import Iterator

import numpy as np

from parafovea.cli.studies import run_study
from parafovea.orchestration.runtime_estimator import Machine, RuntimeEstimator
from parafovea.progress import LOG_INTERVAL_SECONDS

type Estimate = tuple[float, float]  # (time, remaining seconds)

estimators: list[RuntimeEstimator] = []
estimates: list[Estimate] = []
estimate_remaining_seconds = RuntimeEstimator.estimate_remaining_seconds


def record_estimate(estimator: RuntimeEstimator, now: float) -> float:
    remaining = estimate_remaining_seconds(estimator, now)
    estimators.append(estimator)
    estimates.append((now, remaining))
    return remaining


def replay_jobs(original: RuntimeEstimator) -> Iterator[Estimate]:
    estimator = RuntimeEstimator(original.study, original.jobs, Machine(1))
    now = 0.0
    for job in original.durations:
        log_text = original.study.paths.get_log_file(*job.key).read_text()
        seconds = float(re.findall(r"([\d.]+) s of CPU time", log_text)[-1])
        estimator.record_start(job, now)
        for elapsed in np.arange(0, seconds, LOG_INTERVAL_SECONDS):
            estimator.record_progress(job, elapsed / seconds, now + elapsed)
            yield now + elapsed, estimate_remaining_seconds(estimator, now + elapsed)
        now += seconds
        estimator.record_end(job, now)
    yield now, 0


def print_errors(title: str, series: list[Estimate]) -> None:
    times, estimated = np.array(series).T
    elapsed = times - times[0]
    total = elapsed[-1]
    print(f"\n{title}: {total:.0f} s, and the first estimate was {estimated[0]:.0f} s.")
    for decile in range(2, 10):
        index = np.searchsorted(elapsed, total * decile / 10)
        actual = total - elapsed[index]
        print(f"At {decile}0%: {estimated[index]:.0f} s estimated, {actual:.0f} s left")
    errors = ((elapsed + estimated) / total - 1)[elapsed >= total / 5]
    print(f"After the first fifth, the total was off by {errors.min():+.0%} to {errors.max():+.0%}")


if __name__ == "__main__":
    RuntimeEstimator.estimate_remaining_seconds = record_estimate
    if status := run_study(sys.argv[1:]):
        sys.exit(status)
    print_errors("By wall-clock time", [*estimates, (time.monotonic(), 0)])
    print_errors("By CPU time", list(replay_jobs(estimators[0])))
