"""The table of `bench/operators.py`, with how close each row must come to its reference."""

from dataclasses import dataclass

import lumagrid as lg
from bench import operators

# Tolerances are fractions of the range. Rounding to the result's type is allowed for separately.
#
# A sum of up to a few hundred float32 terms, each rounded by 6e-8.
SUMS = 4e-6
# Eight pyramid levels of such sums; recolouring a dark pixel then scales their error up.
PYRAMIDS = 2e-5
# float32 coefficients, which may be tens in size and cancel each other.
MAPS = 2e-5
# PYRAMIDS in units of 20 stops, and the logarithms' last bits may move a pixel by a table row.
LOGS = 1e-3
# Weights that are good to 3e-6, from exponents in float32 that may be tens in size.
WEIGHTS = 1e-5
# Products of such weights, one for each edge between a hole and its data.
LINKS = 3e-5

# A new function needs a line here. A row that differs from its function is listed by its name.
TOLERANCES = {
    lg.adjust: PYRAMIDS,
    lg.bgu_upsample: MAPS,
    lg.bilateral_filter: SUMS,
    lg.box_blur: SUMS,
    "blur-halide": 0,
    lg.color_bilateral: WEIGHTS,
    lg.fill_holes: LINKS,
    lg.global_smooth: LINKS,
    lg.denoise: SUMS,
    lg.guided_filter: MAPS,
    lg.joint_upsample: WEIGHTS,
    lg.local_laplacian: PYRAMIDS,
    lg.normalize: SUMS,
    lg.tone_map: LOGS,
}


@dataclass(frozen=True, kw_only=True)
class Row(operators.Operator):
    tolerance: float

    @property
    def folder(self):
        """The name of the function's module, and of its folder in `tests/operators`."""
        return self.function.__module__.rpartition(".")[2]

    @property
    def usual_type(self):
        return "float32" if "float32" in self.types else self.types[0]


def _row(name, operator):
    for key in (name, operator.function):
        if key in TOLERANCES:
            return Row(**vars(operator), tolerance=TOLERANCES[key])
    raise LookupError(f"give lg.{operator.function.__name__} a tolerance in tests/table.py")


OPERATORS = {name: _row(name, operator) for name, operator in operators.OPERATORS.items()}
