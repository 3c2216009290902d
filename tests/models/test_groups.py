import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from models.groups import assign_singleton_groups, intersect_groups, rank_within_groups

GROUP_IDS = st.integers(-1, 4)


def create_id_array(ids):
    return np.array(ids, dtype=np.int64)


@given(st.lists(GROUP_IDS))
def test_rank_within_group_counts_earlier_members(groups):
    assert rank_within_groups(create_id_array(groups)).tolist() == [
        groups[:i].count(group) for i, group in enumerate(groups)
    ]


@given(st.lists(GROUP_IDS))
def test_only_negative_ids_become_singletons(groups):
    actual = assign_singleton_groups(create_id_array(groups))
    assert set(actual) == set(range(len(set(actual))))
    for i, j in itertools.combinations(range(len(groups)), 2):
        assert (actual[i] == actual[j]) == (groups[i] == groups[j] != -1)


@given(st.lists(st.tuples(GROUP_IDS, GROUP_IDS)))
def test_intersected_groups_share_both_ids(pairs):
    actual = intersect_groups(*create_id_array(pairs).reshape(-1, 2).T)
    assert set(actual) == set(range(len(set(pairs))))
    assert len(set(zip(actual, pairs, strict=True))) == len(set(pairs))
