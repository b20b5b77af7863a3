import re
import subprocess
import sys
import zipfile

import pytest
import yaml
from typer.testing import CliRunner

from parafovea.cli.main import app
from parafovea.errors import ParafoveaError
from parafovea.project import PROJECT
from parafovea.study.settings import resolve_settings


def run_cli(line):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_init_writes_plannable_study_and_never_overwrites():
    run_cli("init")
    with pytest.raises(ParafoveaError, match="exists"):
        run_cli("init")
    lines = run_cli("plan --cores 4 --configfile study.yaml --config preset=paper2020").splitlines()
    table = {line[:20].strip(): line[20:].split() for line in lines}
    assert table["train alexnet"][0] == table["train resnet18"][0] == "40"
    assert float(table["render"][1]) == pytest.approx(2 * 100_000 * 256**2 * 3 / 1e9, abs=0.01)


def test_settings_suggested_by_init_are_valid(tmp_path):
    run_cli("init")
    text = (tmp_path / "study.yaml").read_text()
    settings = resolve_settings(yaml.safe_load(re.sub(r"^#(?=\w|  )", "", text, flags=re.M)))
    assert len(settings.hypotheses) == 2 and not settings.figures.titles
    assert "README" not in text


def test_wheel_runs_its_own_workflow(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=PROJECT,
        check=True,
    )
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    program = f"import sys; sys.path.insert(0, {str(site)!r}); "
    program += "from parafovea.cli.main import main; main()"
    arguments = [
        "run",
        "--config",
        "preset=demo",
        "--cores",
        "1",
        "--verbose",
        "--printshellcmds",
        "--quiet",
        "host",
        "--",
        "results/demo/figures/windows.pdf",
    ]
    result = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert f"{site}/parafovea/_project/workflow" in result.stdout + result.stderr
    assert (site / "parafovea/transforms/codec/decoder.safetensors").exists()
    assert (tmp_path / "results/demo/figures/windows.png").exists()
