"""Import the Parafovea that this workflow came with, then run one job or --serve many.

Only that package is taken from outside a conda environment. Putting its parent on the path would
bring along everything else that is installed beside it.
"""

import importlib.util
import sys
from pathlib import Path

project_directory = Path(__file__).resolve().parents[2]
is_installed = project_directory.name == "_project"
package_directory = (
    project_directory.parent if is_installed else project_directory / "src/parafovea"
)
if "parafovea" not in sys.modules:
    spec = importlib.util.spec_from_file_location("parafovea", package_directory / "__init__.py")
    sys.modules["parafovea"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["parafovea"])

if __name__ == "__main__" and sys.argv[1:] == ["--serve"]:
    from parafovea.stages.preload_server import serve_jobs

    serve_jobs()
elif __name__ == "__main__":
    from parafovea.orchestration.fork_server import run_in_worker

    if (exit_code := run_in_worker(sys.argv[1:])) is not None:
        sys.exit(exit_code)

    from parafovea.stages.main import exit_without_teardown, main

    exit_without_teardown(main(sys.argv[1:]))
