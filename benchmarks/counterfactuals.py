"""The time and memory of one setting of the counterfactual benchmark, with every explainer and an empty cache.

    python benchmarks/counterfactuals.py

The clock starts before the imports. Memory is the process's peak, and needs Linux.
"""

import argparse
import tempfile
import time
from pathlib import Path

from measuring import peak_megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n-samples", type=int, default=100, help="at each of eight levels of confidence")
    n_samples, start = parser.parse_args().n_samples, time.perf_counter()

    from lit_attrib import counterfactuals as bex
    from lit_attrib.counterfactuals.explainers.registry import EXPLAINERS

    with tempfile.TemporaryDirectory() as folder:
        benchmark = bex.Benchmark(n_samples=n_samples, data_path=folder)
        print(f"Imports and build: {time.perf_counter() - start:.0f} s", flush=True)
        for name in EXPLAINERS:
            began = time.perf_counter()
            benchmark.run(name, Path(folder, name))
            print(f"{name}: {time.perf_counter() - began:.0f} s", flush=True)
    print(benchmark.summarize().round(2).to_string(index=False))
    seconds = time.perf_counter() - start
    print(f"In all: {seconds:.0f} s ({time.process_time():.0f} s of CPU), {peak_megabytes():.0f} MB")


if __name__ == "__main__":
    main()
