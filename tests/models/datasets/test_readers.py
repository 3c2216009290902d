"""Tests each reader on empty files with its dataset's real names and counts."""

import json
import os
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.datasets import DATASETS
from models.datasets.records import Partition, read_partitions
from models.errors import DatasetError


def format_names(pattern, first_number, last_number):
    return [pattern.format(number) for number in range(first_number, last_number + 1)]


LAYOUTS = {
    "viper": format_names("cam_a/{:03}_45.bmp", 0, 631)
    + format_names("cam_b/{:03}_180.bmp", 0, 631),
    "cuhk01": [
        name
        for identity in "1234"
        for name in format_names(f"campus/{{:04}}00{identity}.png", 1, 971)
    ],
    "prid2011": [
        *format_names("single_shot/cam_a/person_{:04}.png", 1, 385),
        *format_names("single_shot/cam_b/person_{:04}.png", 1, 749),
        "multi_shot/cam_a/person_0001/0001.png",
        "multi_shot/cam_b/person_0001/0001.png",
    ],
    "prid450s": [
        name
        for view in "ab"
        for kind in ("img", "man")
        for name in format_names(f"cam_{view}/{kind}_{{:04}}.png", 1, 450)
    ],
    "grid": [
        *format_names("probe/{:04}_1_25004_107_32_106_221.jpeg", 1, 250),
        *format_names("gallery/{:04}_2_25023_116_134_128_330.jpeg", 1, 250),
        *format_names("gallery/0000_3_{}_10_20_30_40.jpeg", 1, 775),
    ],
    "3dpes": [
        name
        for view, frame in ((1, 5), (1, 9), (4, 2))
        for name in format_names(f"RGB/{{}}_{view}_FRAME_{frame}_RGB.bmp", 1, 192)
    ],
    "market1501": [
        "bounding_box_train/0002_c1s1_000451_03.jpg",
        "bounding_box_train/0007_c3s3_077419_03.jpg",
        "query/0001_c1s1_001051_00.jpg",
        "query/1488_c2s3_023021_00.jpg.jpg",
        "bounding_box_test/-1_c1s1_000401_03.jpg",
        "bounding_box_test/0000_c6s1_000151_01.jpg",
        "bounding_box_test/0001_c1s1_001051_03.jpg",
        "bounding_box_test/1488_c5s3_023021_01.JPG.jpg",
        "gt_bbox/0001_c1s1_001051_00.jpg",
    ],
}
HALF_SPLIT_DATASETS = [name for name in DATASETS if name != "market1501"]


def create_files(root, names):
    for path in map(root.joinpath, names):
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
            for junk_name in ("Thumbs.db", ".DS_Store", f"._{path.name}", f"{path.name}.txt"):
                path.with_name(junk_name).touch()
        path.touch()
    return root


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    downloads = {name: tmp_path_factory.mktemp(f"{name} [1] ") for name in DATASETS}
    return {
        name: create_files(directory / name, LAYOUTS[name]) for name, directory in downloads.items()
    }


def get_identities(samples):
    return {sample.identity for sample in samples}


def get_cameras(samples):
    return {sample.camera for sample in samples}


@pytest.mark.parametrize(
    (
        "name",
        "options",
        "train_identity_count",
        "train_count",
        "test_identity_count",
        "probe_count",
        "gallery_count",
    ),
    [
        ("viper", {}, 316, 632, 316, 316, 316),
        ("cuhk01", {}, 486, 4 * 486, 485, 970, 485),
        ("cuhk01", {"shots": 2}, 485, 4 * 485, 486, 972, 972),
        ("prid2011", {}, 100, 200, 100, 100, 649),
        ("prid450s", {}, 225, 450, 225, 225, 225),
        ("grid", {}, 125, 250, 125, 125, 900),
        ("3dpes", {}, 95, 3 * 95, 97, 2 * 97, 97),
    ],
)
def test_ten_splits_follow_the_protocol(
    roots,
    name,
    options,
    train_identity_count,
    train_count,
    test_identity_count,
    probe_count,
    gallery_count,
):
    splits = DATASETS[name](**options).read_splits(roots[name])
    assert len({frozenset(get_identities(split.train)) for split in splits}) == len(splits) == 10
    for split in splits:
        assert (len(get_identities(split.train)), len(get_identities(split.probes))) == (
            train_identity_count,
            test_identity_count,
        )
        assert (len(split.train), len(split.probes), len(split.gallery)) == (
            train_count,
            probe_count,
            gallery_count,
        )
        assert not get_identities(split.train) & get_identities(split.probes + split.gallery)
        assert get_identities(split.probes) <= get_identities(split.gallery)
        assert not {item.path for item in split.probes} & {item.path for item in split.gallery}
        assert (split.pooled, split.drop_same_camera) == (bool(options), False)
        if name != "3dpes":
            assert not get_cameras(split.probes) & get_cameras(split.gallery)


@pytest.mark.parametrize("name", ["viper", "prid2011", "prid450s"])
def test_probes_come_from_camera_a(roots, name):
    [split] = DATASETS[name](trials=1).read_splits(roots[name])
    assert {sample.path.parent.name for sample in split.probes} == {"cam_a"}
    assert {sample.path.parent.name for sample in split.gallery} == {"cam_b"}


def test_prid2011_uses_only_the_first_200_identities(roots):
    [split] = DATASETS["prid2011"](trials=1).read_splits(roots["prid2011"])
    assert get_identities(split.train + split.probes) == set(range(1, 201))


def test_cuhk01_samples_both_images_of_the_second_camera(roots):
    [split] = DATASETS["cuhk01"](trials=1).read_splits(roots["cuhk01"])
    assert Counter(sample.path.stem[-1] for sample in split.probes) == {"1": 485, "2": 485}
    counts = Counter(sample.path.stem[-1] for sample in split.gallery)
    assert min(counts["3"], counts["4"]) > 200


def test_market_drops_junk_and_keeps_distractors_and_doubled_suffixes(roots):
    [split] = DATASETS["market1501"]().read_splits(roots["market1501"])
    parts = (split.train, split.probes, split.gallery)
    assert [[(sample.identity, sample.camera) for sample in part] for part in parts] == [
        [(2, 1), (7, 3)],
        [(1, 1), (1488, 2)],
        [(0, 6), (1, 1), (1488, 5)],
    ]
    assert split.drop_same_camera


def test_market_rejects_a_splits_file(roots):
    with pytest.raises(DatasetError, match="one fixed split"):
        DATASETS["market1501"]().read_splits(roots["market1501"], partitions=[])


@pytest.mark.parametrize("name", HALF_SPLIT_DATASETS)
def test_splits_are_determined_by_the_seed(roots, name):
    first_splits, repeated_splits, other_seed_splits = (
        DATASETS[name](trials=1).read_splits(roots[name], seed=seed) for seed in (1, 1, 2)
    )
    assert first_splits == repeated_splits != other_seed_splits


@pytest.mark.parametrize("name", DATASETS)
def test_parent_directory_is_accepted_as_root(roots, name):
    assert DATASETS[name]().read_splits(roots[name].parent) == DATASETS[name]().read_splits(
        roots[name]
    )


@pytest.mark.parametrize(("name", "directory"), [("cuhk01", "campus"), ("3dpes", "RGB")])
def test_image_directory_is_accepted_as_root(roots, name, directory):
    dataset = DATASETS[name](trials=1)
    assert dataset.read_splits(roots[name] / directory) == dataset.read_splits(roots[name])


@pytest.mark.parametrize("name", DATASETS)
def test_error_names_the_invalid_root_directory(roots, tmp_path, name):
    other_root = roots["viper" if name != "viper" else "prid450s"]
    for root in (tmp_path, tmp_path / "absent", other_root):
        with pytest.raises(DatasetError, match="has no directory") as exception_info:
            DATASETS[name]().read_splits(root)
        assert str(root) in str(exception_info.value)


def test_a_single_identity_is_rejected(tmp_path):
    create_files(tmp_path, ["cam_a/001_0.bmp", "cam_a/002_0.bmp", "cam_b/001_0.bmp"])
    with pytest.raises(DatasetError, match="fewer than two people"):
        DATASETS["viper"]().read_splits(tmp_path)


@settings(max_examples=20)
@given(st.lists(st.integers(0, 631), min_size=1, max_size=20, unique=True), st.data())
def test_splits_file_order_is_preserved(roots, tmp_path, identities, data):
    boundary = data.draw(st.integers(0, len(identities) - 1))
    train_ids, test_ids = identities[:boundary], identities[boundary:]
    file = tmp_path / "splits.json"
    file.write_text(
        json.dumps([{"train": [f"{identity:03}" for identity in train_ids], "test": test_ids}]),
        "utf-8-sig",
    )
    [split] = DATASETS["viper"]().read_splits(roots["viper"], partitions=read_partitions(file))
    assert list(dict.fromkeys(sample.identity for sample in split.train)) == train_ids
    assert get_identities(split.probes) == get_identities(split.gallery) == set(test_ids)


@pytest.mark.parametrize(
    ("train_ids", "test_ids", "cause"),
    [([1], [], "no test"), ([1, 2], [2], "2 is in both halves"), ([1], [700], "identity 700")],
)
def test_invalid_partition_is_rejected(roots, train_ids, test_ids, cause):
    with pytest.raises(DatasetError, match=cause):
        DATASETS["viper"]().read_splits(
            roots["viper"], partitions=[Partition(train=train_ids, test=test_ids)]
        )


@pytest.mark.parametrize("contents", [None, b"", b"[]", b"\xff\xfe", b'[{"train": [1]}]'])
def test_error_names_the_invalid_splits_file(tmp_path, contents):
    if contents is not None:
        (tmp_path / "splits.json").write_bytes(contents)
    with pytest.raises(DatasetError, match=r"splits\.json"):
        read_partitions(tmp_path / "splits.json")


@pytest.mark.skipif("REID_TEST_DATA" not in os.environ, reason="REID_TEST_DATA is not set")
def test_real_viper_has_the_expected_split_sizes():
    data_directory = Path(os.environ["REID_TEST_DATA"])
    partitions = read_partitions(data_directory / "viper_splits.json")
    splits = DATASETS["viper"]().read_splits(data_directory / "VIPeR", partitions=partitions)
    assert [(len(item.train), len(item.probes), len(item.gallery)) for item in splits] == [
        (632, 316, 316)
    ] * 10
