"""Tell numba to use the image's compiled code: that for AVX2 where it runs, else that for any CPU.

numba reads its target once, on import, and loads code for no other. The Dockerfile has every Python
in the image import this first, so that Dask workers and scripts find the code too.
"""

import os

# As Linux spells them.
X86_64_V3 = {"abm", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe", "xsave"}


def best_target(cpuinfo: str = "/proc/cpuinfo") -> str:
    try:
        with open(cpuinfo) as lines:  # noqa: PTH123 (pathlib would slow every start)
            flags = next((line for line in lines if line.startswith("flags")), "")
    except OSError:
        flags = ""
    return "x86-64-v3" if X86_64_V3.issubset(flags.split()) else "generic"


if "NUMBA_CPU_NAME" not in os.environ:
    os.environ.update(NUMBA_CPU_NAME=best_target(), NUMBA_CPU_FEATURES="")
