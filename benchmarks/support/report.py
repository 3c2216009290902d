"""Prints metrics with their targets."""

import sys


class Report:
    def __init__(self) -> None:
        self._has_missed_target = False

    def add(
        self,
        name: str,
        value: float,
        *,
        min_value: float | None = None,
        max_value: float | None = None,
    ) -> None:
        status = ""
        if min_value is not None or max_value is not None:
            is_met = (min_value is None or value >= min_value) and (
                max_value is None or value <= max_value
            )
            target = f"at least {min_value:g}" if max_value is None else f"at most {max_value:g}"
            status = f"{'met' if is_met else 'MISSED'}: {target}"
            self._has_missed_target |= not is_met
        print(f"{name:<64}{value:>10.5g}  {status}", flush=True)

    def finish(self) -> None:
        sys.exit(int(self._has_missed_target))
