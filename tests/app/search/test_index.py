"""Tests the index and its ranking against brute-force search."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.schemas.values import Selector
from app.search.labels.label_table import ImageLabels
from app.search.ranking import Query, SearchOptions
from app.search.ranking import search_index as search_many
from models.arrays import l2_normalize
from models.reranking import RERANKERS
from tests.app.search.galleries import create_index, to_label_columns
from tests.support.selectors import NAMES, TIMES, matches_selector, selectors

DIMENSION = 16
seeds = st.integers(0, 2**32)


def generate_vectors(rng, count):
    """Generate vectors that are exact in float16, so that brute force ranks like the index."""
    return l2_normalize(rng.normal(size=(count, DIMENSION))).astype(np.float16).astype(np.float32)


def generate_entries(rng, ids):
    def sample_choice(choices):
        return [None, *choices][rng.integers(len(choices) + 1)]

    return [
        ImageLabels(
            image_id,
            sample_choice(NAMES),
            sample_choice(NAMES),
            sample_choice(NAMES),
            sample_choice(TIMES),
            None,
        )
        for image_id in ids
    ]


def search_probe(index, probe, search_options, **selector):
    [search_result] = search_many(index, [Query(probe)], Selector(**selector), (), search_options)
    return [hit[:2] for hit in search_result.matches]


def insert_entries(index, entries, entry_vectors):
    index.put(to_label_columns(entries), entry_vectors)


@pytest.fixture(params=[10**9, 25], ids=["exact", "compressed"])
def create_empty_index(request, tmp_path_factory):
    return lambda: create_index(tmp_path_factory.mktemp("index"), DIMENSION, request.param)


def search_brute_force(rows, probe, search_options, selector):
    """Return the expected result ids, given `rows` of (entry, vector) pairs."""
    group_counts, entries_within_limit, excess_entries = Counter(), [], []
    ranked_entries = [entry for entry, _ in sorted(rows, key=lambda row: -(row[1] @ probe))]
    for entry in ranked_entries:
        if matches_selector(entry._asdict(), selector):
            track_key = entry.track and (entry.camera, entry.track)
            group = (
                entry.identity if search_options.group_by == "identity" else track_key
            ) or entry.id
            group_counts[group] += 1
            is_within_limit = group_counts[group] <= (
                1 if search_options.group_by else search_options.per_track
            )
            (entries_within_limit if is_within_limit else excess_entries).append(entry)
    selected_entries = (
        entries_within_limit if search_options.group_by else entries_within_limit + excess_entries
    )[: search_options.k]
    return [entry.id for entry in ranked_entries if entry in selected_entries]


search_option_strategy = st.builds(
    SearchOptions,
    st.integers(1, 40),
    st.integers(1, 5),
    st.sampled_from([None, "identity", "track"]),
)
changes = st.lists(st.tuples(st.booleans(), st.integers(0, 200), st.integers(1, 200)), max_size=6)


@settings(max_examples=80)
@given(seeds, changes, selectors(), search_option_strategy)
def test_search_is_exact_after_any_insertions_and_removals(
    create_empty_index, seed, changes, selector, search_options
):
    rng, index, rows = np.random.default_rng(seed), create_empty_index(), {}
    for is_insertion, first_id, count in [(True, 0, 150), *changes]:
        ids = list(range(first_id, first_id + count))
        if is_insertion:
            entries_and_vectors = generate_entries(rng, ids), generate_vectors(rng, count)
            insert_entries(index, *entries_and_vectors)
            rows.update(zip(ids, zip(*entries_and_vectors, strict=True), strict=True))
        else:
            index.remove(ids)
            rows = {image_id: row for image_id, row in rows.items() if image_id not in ids}
    probe = generate_vectors(rng, 1)[0]
    result = search_probe(index, probe, search_options, **selector)
    assert [entry.id for entry, _ in result] == search_brute_force(
        rows.values(), probe, search_options, selector
    )
    for entry, score in result:
        assert entry == rows[entry.id][0]
        assert score == pytest.approx(rows[entry.id][1] @ probe, abs=1e-5)


@pytest.mark.parametrize(
    "reranker", [None, *(reranker_type() for reranker_type in RERANKERS.values())]
)
def test_track_length_does_not_affect_results_or_reranking(create_empty_index, reranker):
    rng = np.random.default_rng(0)
    probe, other_vectors = generate_vectors(rng, 1)[0], generate_vectors(rng, 30)
    scores = []
    for frame_count in (1, 2000):
        index = create_empty_index()
        insert_entries(
            index,
            [ImageLabels(image_id, None, None, None, None, None) for image_id in range(30)],
            other_vectors,
        )
        track_entries = [
            ImageLabels(100 + image_id, None, "gate", "1", None, None)
            for image_id in range(frame_count)
        ]
        insert_entries(index, track_entries, np.tile(probe, (frame_count, 1)))
        result = search_probe(index, probe, SearchOptions(10, 1, reranker=reranker))
        scores.append({min(entry.id, 100): score for entry, score in result})
    assert len(scores[1]) == 10
    assert scores[1] == pytest.approx(scores[0], abs=1e-5)


@settings(max_examples=25)
@given(seeds, st.sampled_from(list(RERANKERS)), st.integers(1, 60), selectors(), st.integers(1, 30))
def test_reranking_keeps_the_filter_and_does_not_depend_on_k(
    create_empty_index, seed, name, shortlist, selector, k
):
    rng, index = np.random.default_rng(seed), create_empty_index()
    stored_entries = generate_entries(rng, range(300))
    insert_entries(index, stored_entries, generate_vectors(rng, 300))
    probe, reranker = generate_vectors(rng, 1)[0], RERANKERS[name](shortlist=shortlist)
    top_results, all_results = (
        search_probe(index, probe, SearchOptions(result_count, 300, None, reranker), **selector)
        for result_count in (k, 300)
    )
    assert {entry for entry, _ in all_results} == {
        entry for entry in stored_entries if matches_selector(entry._asdict(), selector)
    }
    assert top_results == all_results[:k]


def test_searches_are_correct_during_concurrent_writes(create_empty_index):
    rng, index = np.random.default_rng(0), create_empty_index()
    all_vectors, stored_entries = generate_vectors(rng, 3000), generate_entries(rng, range(3000))

    def write_entries():
        for _ in range(8):
            insert_entries(index, stored_entries, all_vectors)
            index.remove(range(100, 3000))

    def search_during_writes(write_future):
        while not write_future.done():
            result = search_probe(index, all_vectors[7], SearchOptions(20, 3000))
            assert result[0][0].id == 7
            assert all(
                abs(score - all_vectors[entry.id] @ all_vectors[7]) < 1e-3
                for entry, score in result
            )

    insert_entries(index, stored_entries, all_vectors)
    with ThreadPoolExecutor(4) as pool:
        write_future = pool.submit(write_entries)
        for future in [
            write_future,
            *[pool.submit(search_during_writes, write_future) for _ in range(3)],
        ]:
            future.result()


@settings(max_examples=12)
@given(seeds, st.integers(0, 300), selectors(), search_option_strategy)
def test_batch_results_equal_single_query_results(
    create_empty_index, seed, excluded_count, selector, search_options
):
    rng, index = np.random.default_rng(seed), create_empty_index()
    stored_entries, all_vectors = generate_entries(rng, range(300)), generate_vectors(rng, 300)
    insert_entries(index, stored_entries, all_vectors)
    excluded_ids = rng.choice(400, excluded_count).tolist()
    queries = [
        Query(all_vectors[image_id], [image_id, image_id, *rng.choice(400, image_id % 4)])
        for image_id in range(20)
    ]
    results = search_many(index, queries, Selector(**selector), excluded_ids, search_options)
    for query, search_result in zip(queries, results, strict=True):
        remaining_rows = [
            (stored_entries[image_id], all_vectors[image_id])
            for image_id in {*range(300)} - {*excluded_ids, *query.excluded_ids}
        ]
        actual_ids = [hit.entry.id for hit in search_result.matches]
        assert actual_ids == search_brute_force(
            remaining_rows, query.vector, search_options, selector
        )
        assert search_result.searched_count == sum(
            matches_selector(entry._asdict(), selector) for entry, _ in remaining_rows
        )


@pytest.mark.parametrize("group_by", [None, "identity"])
def test_large_groups_do_not_displace_small_groups(create_empty_index, group_by):
    rng, index, count = np.random.default_rng(0), create_empty_index(), 20_000
    names = [str(image_id % 2 if image_id >= 5 else image_id + 2) for image_id in range(count)]
    stored_entries = [
        ImageLabels(image_id, name, None, name, None, None) for image_id, name in enumerate(names)
    ]
    all_vectors = generate_vectors(rng, count)
    insert_entries(index, stored_entries, all_vectors)
    probe, search_options = -all_vectors[0], SearchOptions(12, 2, group_by)
    expected = search_brute_force(
        zip(stored_entries, all_vectors, strict=True), probe, search_options, {}
    )
    assert [entry.id for entry, _ in search_probe(index, probe, search_options)] == expected
