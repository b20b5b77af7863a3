"""Time each stage beside the baseline: python benchmarks/run.py [--repeats N] [NAME ...]

The two sides alternate, each in a fresh process with all cores. Use an idle machine. The result is
a table in Markdown.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

# Each value is a baseline task, and the tasks that are compared with it by row label.
BENCHMARKS = {
    "render": (
        "render_baseline",
        {
            "Reference and texture, `builtin`": "render_workflow builtin",
            "Reference and texture, the authors' codec": "render_workflow authors",
            "`Foveation`, one image a call": "render_python single",
            "`Foveation`, a batch": "render_python batch",
        },
    ),
    "train-alexnet": ("train_baseline alexnet", {"Training AlexNet": "train_network alexnet"}),
    "train-resnet18": ("train_baseline resnet18", {"Training ResNet18": "train_network resnet18"}),
    "evaluate-alexnet": (
        "evaluate_baseline alexnet",
        {"All experiments, 10 AlexNets": "evaluate_all alexnet"},
    ),
    "evaluate-resnet18": (
        "evaluate_baseline resnet18",
        {"All experiments, 10 ResNet18s": "evaluate_all resnet18"},
    ),
}
DEMO = "demo"
HEADER = "Stage", "Baseline", "Parafovea", "Ratio", "Baseline's memory, GB", "Memory, GB"


def run_task(directory, task, variant=""):
    script = Path(__file__).with_name("tasks.py")
    command = [sys.executable, script, directory, *task.split(), *filter(None, [variant])]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def format_significant(number):
    return f"{float(f'{number:.3g}'):,g}"


def print_comparison(label, results, baselines):
    pairs = zip(results, baselines, strict=True)
    ratios = [actual["result"] / reference["result"] for actual, reference in pairs]
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
    sides = baselines, results
    rates = [
        format_significant(median(measurement["result"] for measurement in side)) for side in sides
    ]
    peaks = [f"{max(measurement['peak_gb'] for measurement in side):.1f}" for side in sides]
    print_row(label, *rates, f"{format_significant(median(ratios))}×{spread}", *peaks)


def main():
    names = [*BENCHMARKS, DEMO]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(names))
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument(
        "--variant",
        choices=["compiled", "float32"],
        default="",
        help="train through torch.compile, or do without bfloat16",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(names)}")
    names = arguments.names or names
    variant = arguments.variant
    with tempfile.TemporaryDirectory() as directory:
        if compared := [BENCHMARKS[name] for name in names if name != DEMO]:
            print(run_task(directory, "prepare_inputs", variant)["result"], end="\n\n")
            print_row(*HEADER)
            print("|---" * len(HEADER) + "|")
        for baseline_task, tasks in compared:
            rounds = [
                [
                    run_task(directory, baseline_task),
                    *(run_task(directory, task, variant) for task in tasks.values()),
                ]
                for _ in range(arguments.repeats)
            ]
            baselines, *by_task = zip(*rounds, strict=True)
            for label, results in zip(tasks, by_task, strict=True):
                print_comparison(label, results, baselines)
        if DEMO in names:
            minutes, cpu_minutes = run_task(directory, "run_demo", variant)["result"]
            print(f"\nThe demo takes {minutes:.1f} min, and {cpu_minutes:.1f} min of CPU time.")


if __name__ == "__main__":
    main()
