"""The built wheel works outside the checkout, with its required dependencies and nothing else."""

import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib.metadata import Distribution, distribution
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement

from tests.test_docs import BLOCK, ROOT


def link_requirements(package, site):
    """Link installed packages into `site`, which is far quicker than installing them again."""
    for requirement in map(Requirement, package.requires or ()):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            needed = distribution(requirement.name)
            for top in {file.parts[0] for file in needed.files} - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(needed.locate_file(top))
            link_requirements(needed, site)


def test_the_wheel_runs_the_demo_and_the_tutorial(tmp_path):
    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    paths = sysconfig.get_paths("venv", {"base": home, "platbase": home})
    site, python = Path(paths["purelib"]), Path(paths["scripts"]) / Path(sys.executable).name
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    installed = Distribution.at(next(site.glob("dagmm-*.dist-info")))
    link_requirements(installed, site)

    def run(code, *arguments, status=0):
        command = [python, "-I", "-c", code, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    script = installed.entry_points["dagmm"]
    dagmm = f"from {script.module} import {script.attr}; {script.attr}()"
    assert "1899 to 1970" in run(dagmm, "demo").stdout
    assert "dagmm[plot]" in run(dagmm, "draw", "P(s[t])", "-o", "s.png", status=2).stderr
    for use, extra in ("Tagger", "estimators"), ("same_decision", "criteria"):
        assert f"dagmm[{extra}]" in run(f"from dagmm import {use}", status=1).stderr
    tutorial = BLOCK.findall((ROOT / "docs/tutorial.md").read_text("utf-8"))
    run("\n".join([*tutorial, "from dagmm import *", "import inspect; inspect.getmembers(dagmm)"]))
