"""Draw the README's chart from the figures that `bench.halide --record` saved."""

import json
from html import escape
from pathlib import Path

RECORD = Path(__file__).with_name("halide.json")
CHART = RECORD.parent.parent / "docs" / "pictures" / "speed.svg"

_TITLES = {
    "Bilateral": "Bilateral grid",
    "Laplacian": "Local Laplacian",
    "BGU": "Guided upsampling",
    "Blur": "3×3 blur",
}
_SIDES = {"lumagrid": "#d9480f", "Halide": "#adb5bd"}
_WIDTH, _TOP, _ROW, _BAR = 760, 48, 52, 19  # In pixels, as are the next.
_BARS_START, _LONGEST_BAR, _MARGIN = 260, 400, 16


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{attributes}>{words}</text>'


def chart(record: dict) -> str:
    """An SVG with two bars for each case. It has its own background, to suit a dark page too."""
    cases = record["cases"]
    pixels_per_ms = _LONGEST_BAR / max(case[side] for case in cases.values() for side in _SIDES)
    heading = f"Time for a 1536×2560 photograph on {escape(record['machine'])}. Shorter is better."
    shapes = ['<rect width="100%" height="100%" rx="6" fill="white"/>', _text(_MARGIN, 26, heading)]
    for row, (name, case) in enumerate(cases.items()):
        top, bold = _TOP + row * _ROW, ' font-weight="bold"'
        shapes.append(_text(_MARGIN, top + 15, _TITLES[name], bold))
        shapes.append(_text(_MARGIN, top + 15 + _BAR, f"{case['ratio']:.1f}× Halide's speed"))
        for bar, (side, colour) in enumerate(_SIDES.items()):
            ms, y = case[side], top + bar * _BAR
            length, time = ms * pixels_per_ms, f"{ms:.{1 if ms >= 1 else 2}f} ms"
            shapes += [
                _text(_BARS_START - 6, y + 14, side, ' text-anchor="end" font-size="12"'),
                f'<rect x="{_BARS_START}" y="{y}" width="{length:.1f}" height="{_BAR - 2}" '
                f'fill="{colour}"/>',
                _text(_BARS_START + length + 6, y + 14, time),
            ]
    size = f'width="{_WIDTH}" viewBox="0 0 {_WIDTH} {_TOP + len(cases) * _ROW}"'
    style = 'font-family="Helvetica, Arial, sans-serif" font-size="14" fill="#212529"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>'
    return "\n".join([opening, *shapes, "</svg>\n"])


def draw() -> None:
    CHART.write_text(chart(json.loads(RECORD.read_text("utf-8"))), "utf-8")


if __name__ == "__main__":
    draw()
