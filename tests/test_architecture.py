"""What docs/architecture.md says of the code's shape."""

import ast
import re
import shutil
import subprocess
import sys
import textwrap
from graphlib import TopologicalSorter

from support.helpers import PLUGIN_CONFIG, build_snakemake_command

from parafovea.project import PACKAGE, PROJECT

# From the top down. A package imports only from its own line and those below it.
LAYERS = (
    "cli loading",
    "stages",
    "report figures",
    "orchestration",
    "planner",
    "migrations",
    "readers",
    "jobs",
    "study",
    "stimuli",
    "analysis",
    "experiments",
    "matching training quality",
    "models",
    "transforms",
    "data",
    "media",
    "compute",
    "plugins",
    "io",
)


def get_module_name(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")


def build_import_graph():
    """Return the modules that each module imports, inside functions and TYPE_CHECKING too."""
    paths = {get_module_name(path): path for path in PACKAGE.rglob("*.py")}
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("parafovea"):
                parent = node.module.removeprefix("parafovea").lstrip(".")
                for alias in node.names:
                    submodule = f"{parent}.{alias.name}".lstrip(".")
                    graph[module].add(submodule if submodule in paths else parent)
    return graph


def test_imports_point_downwards():
    depths = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}
    assert depths.keys() >= {path.parent.name for path in PACKAGE.glob("*/__init__.py")}

    def get_depth(module):
        return depths.get(module.partition(".")[0], len(LAYERS))

    upward_imports = [
        (module, imported)
        for module, imports in build_import_graph().items()
        for imported in imports
        if module != "__init__" and get_depth(imported) < get_depth(module)
    ]
    assert upward_imports == []


def test_there_is_no_import_cycle():
    graph = build_import_graph()
    assert set(TopologicalSorter(graph).static_order()) >= graph.keys()


def test_documented_transform_and_stage_examples_run(study_directory):
    for name in ("src", "workflow", "config"):
        shutil.copytree(PROJECT / name, study_directory / "project" / name)
    page = (PROJECT / "docs/architecture.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.S)
    imports = """
        from parafovea.io.files import write_text_atomically
        from parafovea.stages.images import open_store
    """
    files = {
        "src/parafovea/transforms/kinds.py": "",
        "src/parafovea/transforms/posterize.py": "",
        "src/parafovea/jobs/images.py": "",
        "src/parafovea/stages/brightness.py": textwrap.dedent(imports),
        "workflow/rules/render.smk": "",
    }
    for (name, start), block in zip(files.items(), blocks, strict=True):
        with (study_directory / "project" / name).open("a") as file:
            file.write(f"{start}\n\n{block}")
    config = PLUGIN_CONFIG | {"systems": {"two": {"transform": "posterize", "levels": 2}}}
    command = build_snakemake_command(
        config, study_directory, target := "results/plain/brightness/two.txt"
    )
    command[command.index("-s") + 1] = study_directory / "project/workflow/Snakefile"
    subprocess.run(command, check=True, stderr=sys.stdout)
    assert 50 < float((study_directory / target).read_text()) < 200
