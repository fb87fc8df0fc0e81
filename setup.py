"""Builds the package. Its metadata is in pyproject.toml."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithBundles(build_py):
    """Ships `bundles/` inside the wheel, since every run gets its configs from there."""

    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            self.copy_tree("bundles", str(Path(self.build_lib, "monai_neurotx", "bundles")))


setup(cmdclass={"build_py": BuildWithBundles})
