"""What the benchmarks share: running a bundle as a user does, and timing it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

BUNDLES = Path(__file__).parents[1] / "bundles"


def command(bundle: str, config: str, **settings: Any) -> list[str]:
    options = [text for name, value in settings.items() for text in (f"--{name}", str(value))]
    path = BUNDLES / bundle / "configs" / f"{config}.json"
    return [sys.executable, "-m", "monai.bundle", "run", "--config_file", str(path), *options]


def measure(bundle: str, config: str, output_dir: Path, **settings: Any) -> dict[str, Any]:
    """Run a config, unless `output_dir` holds its result. Return its metrics, with its `cost`."""
    cost = output_dir.with_name(f"{output_dir.name}.cost.json")
    if not cost.exists():
        output_dir.parent.mkdir(parents=True, exist_ok=True)
        log = output_dir.with_name(f"{output_dir.name}.log")
        print(f"Running {output_dir.name}; its output is in {log}", file=sys.stderr, flush=True)
        began = time.perf_counter()
        with log.open("a") as stream:
            arguments = command(bundle, config, output_dir=output_dir, **settings)
            _, status, usage = os.wait4(subprocess.Popen(arguments, stdout=stream, stderr=stream).pid, 0)
        if status:
            sys.exit(f"{output_dir.name} failed. See {log}")
        figures = {
            "wall_minutes": (time.perf_counter() - began) / 60,
            "cpu_minutes": (usage.ru_utime + usage.ru_stime) / 60,
            "peak_gib": usage.ru_maxrss / 2**20,
        }
        cost.write_text(json.dumps(figures))
    return json.loads((output_dir / "metrics.json").read_text()) | {"cost": json.loads(cost.read_text())}
