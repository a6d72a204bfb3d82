"""Times `compare` with each preset against `compare` with bf16, on the same model and tokens.

Each run has the reference and one format, and is timed by kvscope-cli itself, from after the model is loaded. A preset
that is another name for an earlier one is left out. The exit status is 1 if one takes more than twice as long as bf16,
HQQ aside.

    preset_speed.py --device cpu
    preset_speed.py --device cuda --shape llama-3.1-8b --ctx 4096 --windows 2
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from workload import add_workload_options, compare_command, json_from, prepare_workload

BASELINE = "bf16"
MOST_TIMES_SLOWER = 2


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_workload_options(parser)
    parser.add_argument("--format", action="append", dest="formats", help="default: every preset")
    parser.add_argument("--repeats", type=int, default=1, help="the shortest time counts")
    return parser.parse_args()


def distinct_presets(cli: str, folder: Path) -> list[str]:
    names: dict[str, str] = {}
    for entry in json_from([cli, "formats"], folder)["formats"]:
        names.setdefault(json.dumps(entry["axes"]), entry["name"])
    return [name for name in names.values() if name != BASELINE]


def fastest_report(options: argparse.Namespace, name: str, repeats: int, folder: Path) -> Any:
    reports = [json_from(compare_command(options, [name], folder), folder) for _ in range(repeats)]
    return min(reports, key=lambda report: report["end"]["seconds"])


def main() -> None:
    options = parse_options()
    too_slow = []
    with tempfile.TemporaryDirectory() as folder_name:
        folder = Path(folder_name)
        prepare_workload(options, folder)
        baseline = fastest_report(options, BASELINE, max(3, options.repeats), folder)
        print(f"{options.shape or options.model}, {options.windows} x {options.ctx} tokens, {options.compute}")
        print(f"{baseline['conditions']['device']}\n\n{BASELINE:<34}{baseline['end']['seconds']:>7.2f} s")
        for name in options.formats or distinct_presets(options.cli, folder):
            seconds = fastest_report(options, name, options.repeats, folder)["end"]["seconds"]
            ratio = seconds / baseline["end"]["seconds"]
            print(f"{name:<34}{seconds:>7.2f} s{ratio:>7.2f}x", flush=True)
            if ratio > MOST_TIMES_SLOWER and "hqq" not in name:
                too_slow.append(name)
    if too_slow:
        sys.exit(f"More than {MOST_TIMES_SLOWER}x slower than {BASELINE}: {', '.join(too_slow)}")


if __name__ == "__main__":
    main()
