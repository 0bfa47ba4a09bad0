"""Fill NUMBA_CACHE_DIR with the common kernels: `python tools/precompile.py [LEVEL]`.

With a level of x86-64, kernels are compiled for that and are not run, as this CPU may lack it.
Worker processes import this module too, and so they are set up in the same way.
"""

import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

if sys.argv[1:]:
    os.environ["_LUMAGRID_LEVEL"] = sys.argv[1]
    from kernels_cpu.runtime.plans import Plan
    from kernels_cpu.runtime.team import compiled, run_alone

    compiled(run_alone)
    Plan.run = lambda plan, job: 0

if __name__ == "__main__":
    from lumagrid._warmup import compile_kernels

    for name in compile_kernels(everything=False):
        print(f"Compiled {name}", flush=True)
