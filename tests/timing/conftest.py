import sys
from pathlib import Path

# The benchmarks are scripts, and import their packages from beside them.
sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
