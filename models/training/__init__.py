"""Network training. `settings`, `task` and `teacher` can be imported without PyTorch."""

import os

# OpenMP reads this as PyTorch loads. By default a waiting thread spins for milliseconds, which
# slows training a hundredfold once another process, such as the gateway, needs a core.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
