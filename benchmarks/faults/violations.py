"""Collects the invariant violations of a run."""

from collections import defaultdict

from benchmarks.support.report import Report

IMAGE_LOST = "acknowledged images lost"
ERASED_IMAGE_RETURNED = "erased images returned"
WRONG_MODEL_SCORE = "scores that are not the named model's"
JOB_UNFINISHED = "jobs that never ended"
JOB_FAILED = "jobs that failed for an unexpected cause"
WRONG_RESPONSE = "server errors and wrong responses"
INVARIANTS = (
    IMAGE_LOST,
    ERASED_IMAGE_RETURNED,
    WRONG_MODEL_SCORE,
    JOB_UNFINISHED,
    JOB_FAILED,
    WRONG_RESPONSE,
)

_MAX_PRINTED = 5


class ViolationLog:
    def __init__(self) -> None:
        self.violations: dict[str, list[str]] = defaultdict(list)

    def check_invariant(self, condition: object, invariant: str, detail: str) -> None:
        if not condition:
            self.violations[invariant].append(detail)

    def report_violations(self, report: Report, *invariants: str) -> None:
        """Report the violation count of `invariants`, and of any other violated invariant."""
        for invariant in dict.fromkeys([*invariants, *self.violations]):
            details = self.violations.get(invariant, [])
            report.add(invariant, len(details), max_value=0)
            for detail in details[:_MAX_PRINTED]:
                print(f"    {detail[:300]}")
