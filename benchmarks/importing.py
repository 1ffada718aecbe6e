"""What importing the package adds to Lightning's own import.

    python benchmarks/importing.py

Each figure is the median over fresh processes that have imported Lightning already.
"""

import statistics
import subprocess
import sys

TIMED = """
import time
start = time.perf_counter()
import lightning.pytorch
middle = time.perf_counter()
{}
print(middle - start, time.perf_counter() - middle)
"""

if __name__ == "__main__":
    for statement in [
        "import lit_attrib",
        *(f"from lit_attrib import {n}" for n in ("Diagnostics", "SubsetRetrainLoop")),
    ]:
        outputs = [subprocess.check_output([sys.executable, "-c", TIMED.format(statement)]) for _ in range(5)]
        lightning, ours = map(statistics.median, zip(*(map(float, output.split()) for output in outputs), strict=True))
        print(f"{statement}: {ours:.3f} s after Lightning's {lightning:.2f} s, {ours / lightning:.1%}")
