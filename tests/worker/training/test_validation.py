import pytest

from models.evaluation.comparison import Change, Comparison
from worker.training.validation import evaluate_improvement


@pytest.mark.parametrize(
    ("identity_count", "min_gain", "rank1", "expected", "message"),
    [
        (20, 0.1, 50, True, "from 40.0 to 45.0"),
        (19, 4.0, 60, False, "there are 19"),
        (20, 0.0, 60, False, "not statistically significant"),
        (20, 4.0, 49, False, "rank-1 decreases"),
    ],
)
def test_an_improvement_requires_enough_identities_and_a_significant_gain(
    identity_count, min_gain, rank1, expected, message
):
    comparison = Comparison(
        identities=identity_count,
        images=3 * identity_count,
        rank1=Change(before=50, after=rank1, gain_interval=(-20, 20)),
        map=Change(before=40, after=45, gain_interval=(min_gain, 10)),
    )
    is_better, reason = evaluate_improvement(comparison)
    assert is_better == expected
    assert message in reason
