"""Job execution. The gateway spawns these modules as subprocesses and never imports them."""

from app.runtime.garbage_collection import reduce_gc_frequency

# Called here, because each entry module imports its libraries before its `main` runs.
reduce_gc_frequency()
