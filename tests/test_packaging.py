import shutil
import subprocess
import sys
import zipfile
from email import message_from_bytes
from importlib.metadata import requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, since a build leaves files in its source."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("monai_neurotx", "bundles"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=folder, check=True)
    with zipfile.ZipFile(next(folder.glob("dist/*.whl"))) as archive:
        yield archive


def metadata_file(wheel, name):
    return wheel.read(next(path for path in wheel.namelist() if path.endswith(f".dist-info/{name}")))


def test_the_wheel_holds_the_code_bundles_templates_and_script(wheel):
    patterns = ("monai_neurotx/**/*.py", "monai_neurotx/reporting/templates/*", "bundles/**/*")
    patterns += (
        "monai_neurotx/ready_made/**/*",
        "monai_neurotx/transforms/mni152/*",
        "monai_neurotx/networks/weights/*",
    )
    files = [path.relative_to(ROOT) for pattern in patterns for path in ROOT.glob(pattern) if path.is_file()]
    wanted = {f"monai_neurotx/{path.as_posix().removeprefix('monai_neurotx/')}" for path in files}
    assert wanted | {"monai_neurotx/py.typed"} <= set(wheel.namelist())
    assert b"neurotx = monai_neurotx.apps.command:main" in metadata_file(wheel, "entry_points.txt")


def test_the_unpacked_wheel_finds_its_bundles_without_any_other_package(wheel, tmp_path):
    wheel.extractall(tmp_path)
    subprocess.run([sys.executable, "-S", "-m", "monai_neurotx", "bundles", "out"], cwd=tmp_path, check=True)
    name = "minit/configs/train.json"
    assert (tmp_path / "out" / name).read_bytes() == (ROOT / "bundles" / name).read_bytes()


def test_nothing_in_the_base_install_brings_monai_label_onnx_or_torchvision(wheel):
    waiting, needed = message_from_bytes(metadata_file(wheel, "METADATA")).get_all("Requires-Dist"), set()
    while waiting:
        requirement = Requirement(waiting.pop())
        name, marker = canonicalize_name(requirement.name), requirement.marker
        if name not in needed and (marker is None or marker.evaluate({"extra": ""})):
            needed.add(name)
            waiting += requires(name) or []
    assert {"monai", "torch", "numpy"} <= needed
    assert not [name for name in needed if name.startswith(("monailabel", "onnx", "torchvision", "fastapi"))]


def test_importing_the_networks_loads_neither_itk_nor_nilearn_on_our_account():
    # MONAI itself imports the top level of itk, which is lazy and light.
    code = """
import sys, monai
before = set(sys.modules)
import monai_neurotx.networks
print([name for name in set(sys.modules) - before if name.split(".")[0] in ("itk", "nilearn", "deepbet")])
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
