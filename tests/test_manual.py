"""The manual's tables of settings, and its examples of extending, say what the code does.

Run as a script, this rewrites those tables. A new setting first needs a row under its topic, with its name.
"""

import json
import re
from pathlib import Path

import monai_neurotx as ntx
from monai_neurotx.utils.settings import SCANS, SETTINGS, defaults

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(r"^\| `(\w+)` \|.*", re.MULTILINE)


def row(name):
    setting = SETTINGS[name]
    where = ", ".join(setting.jobs)
    if set(SCANS) <= set(setting.jobs):
        where = "all" if "export" in setting.jobs else "all but export"
    where += f" (`{setting.bundles[0]}`)" if len(setting.bundles) == 1 else ""
    meaning = setting.meaning
    if isinstance(setting.kind, tuple):
        meaning += f" One of {', '.join(f'`{choice}`' for choice in setting.kind)}."
    default = json.dumps(defaults(name)[name]).strip('"')
    if default != "null":
        meaning += f" Default: `{default}`."
    return f"| `{name}` | {meaning} | {where} |".replace("*", r"\*")


def with_current_rows(page):
    return ROW.sub(lambda found: row(found[1]), page)


def test_every_setting_stands_once_with_its_default_jobs_and_meaning():
    page = (DOCS / "settings.md").read_text(encoding="utf-8")
    assert sorted(ROW.findall(page)) == sorted(SETTINGS)
    assert page == with_current_rows(page), "Run python tests/test_manual.py"


def test_the_manual_cites_every_benchmark_and_no_other():
    manual = "".join(page.read_text(encoding="utf-8") for page in DOCS.glob("*.md"))
    cited = set(re.findall(r"(?:`|benchmarks/)(\w+)\.py", manual))
    scripts = {path.stem: path.read_text(encoding="utf-8") for path in DOCS.parent.glob("benchmarks/*.py")}
    helpers = set(re.findall(r'(?:^from |with_name\(")(\w+)', "".join(scripts.values()), re.MULTILINE))
    assert cited <= set(scripts)
    assert set(scripts) - helpers <= cited


def test_the_examples_of_extending_work(series_cohort, tmp_path):
    names = {}
    for block in re.findall(
        r"```python\n(.*?)```", (DOCS / "architecture.md").read_text(encoding="utf-8"), re.S
    ):
        exec(block, names)
    try:
        run = ntx.train(
            "mhatc", dataset_dir=series_cohort, target="group", model="variances", output_dir=tmp_path
        )
        assert run.embed(series_cohort).shape == (50, 16)
    finally:
        del names["PRESETS"]["variances"]
    history = run.metrics["history"]
    assert history[-1]["train_loss"] < history[0]["train_loss"]
    assert names["baseline"].name == "strength_ridge"


if __name__ == "__main__":
    path = DOCS / "settings.md"
    path.write_text(with_current_rows(path.read_text(encoding="utf-8")), encoding="utf-8")
