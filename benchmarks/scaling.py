"""Time and peak_gb memory of every stage at two sizes: python benchmarks/scaling.py [IMAGES ...]

Generated scenes of 64 px are rendered by a trivial plug-in, so that 100,000 take minutes. With
--texture they go through the four systems of 2021 instead. To cap memory, start this in a cgroup.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from parafovea.planner.planning import Planner


def measure_stages(directory, image_count, arguments):
    per_class = image_count // 5
    sizes = {"train": per_class * 9 // 10, "val": per_class // 20, "test": per_class // 20}
    config = {
        "name": str(image_count),
        "dataset": {"per_class": sizes},
        "image_size": arguments.size,
        "backbones": {"small": {"epochs": 1, "checkpoints": [1]}},
        "runs": 2 if arguments.texture else 1,
        "experiments": ["window_conflict"],
        "quality_images": None if arguments.texture else 0,
        "shards": 1,
    }
    if not arguments.texture:
        (directory / "plain.py").write_text("def same(images):\n    return images\n")
        config["systems"] = {
            "plain": {"transform": f"{directory}/plain.py:same", "input": "source"}
        }
    planner = Planner(config, directory)
    planner.find_pending_jobs()
    jobs = list(planner.analysis.list_required_jobs(planner.targets))[::-1]
    study = planner.apply_plan(planner.build_plan(jobs))
    seconds = defaultdict(float)
    peak_gb = defaultdict(float)
    for job in jobs:
        job_arguments = [
            study.paths.root,
            study.invocation.invocation_id,
            str(arguments.threads),
            *job.key,
        ]
        command = [sys.executable, "-m", "parafovea.stages.main", *job_arguments]
        start_time = time.perf_counter()
        process = subprocess.Popen(command)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, job.key
        seconds[job.stage] += time.perf_counter() - start_time
        peak_gb[job.stage] = max(peak_gb[job.stage], usage.ru_maxrss / 2**20)
    store_bytes = sum(path.stat().st_size for path in study.paths.root.glob("images/*/*.h5"))
    print(f"\n{image_count:,} images; the stores hold {store_bytes / 2**30:.2f} GB")
    for stage in seconds:
        print(f"{stage:12}{seconds[stage]:8.1f} s{peak_gb[stage]:6.2f} GB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--texture", action="store_true")
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    for image_count in arguments.images:
        with tempfile.TemporaryDirectory() as directory:
            measure_stages(Path(directory), image_count, arguments)


if __name__ == "__main__":
    main()
