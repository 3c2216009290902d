"""The number of CPUs available to this process, respecting container quotas."""

from joblib import cpu_count

CPU_COUNT: int = cpu_count()
