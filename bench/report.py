"""Print a pytest-benchmark run beside the recorded one. No time makes it fail.

python -m bench.report RUN.json [--record]
"""

import argparse
import json
from pathlib import Path
from typing import Any

RECORDED = Path(__file__).with_name("recorded.json")


def summarise(run: dict[str, Any]) -> dict[str, Any]:
    cpu = run["machine_info"]["cpu"]
    cases = {
        case["name"].removeprefix("test_"): {
            "ms": round(1000 * case["stats"]["median"], 3),
            "bytes_per_pixel": round(case["extra_info"]["peak_bytes_per_pixel"], 2),
        }
        for case in run["benchmarks"]
    }
    return {"machine": f"{cpu.get('brand_raw', cpu['arch'])}, {cpu['count']} cores", "cases": cases}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="what --benchmark-json wrote")
    parser.add_argument("--record", action="store_true", help="make it the recorded run")
    arguments = parser.parse_args()
    now = summarise(json.loads(arguments.run.read_text()))
    if arguments.record:
        RECORDED.write_text(json.dumps(now, indent=1) + "\n")
    then = json.loads(RECORDED.read_text())
    print(f"This run: {now['machine']}\nRecorded: {then['machine']}")
    print(f"{'':32}{'ms':>10}{'/ recorded':>12}{'bytes/pixel':>13}{'recorded':>10}")
    for name, case in now["cases"].items():
        old = then["cases"].get(name, dict.fromkeys(case, float("nan")))
        print(
            f"{name:32}{case['ms']:10.2f}{case['ms'] / old['ms']:12.2f}"
            f"{case['bytes_per_pixel']:13.2f}{old['bytes_per_pixel']:10.2f}"
        )


if __name__ == "__main__":
    main()
