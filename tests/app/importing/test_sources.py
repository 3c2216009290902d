"""Tests reading directories, archives, manifests and MOT-format boxes."""

import io
import zipfile
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from app.errors import InvalidError, TooLargeError
from app.escaping import escape_formula, unescape_formula


def get_labels(entries, *names):
    return [entry.error or tuple(entry.fields.get(name) for name in names) for entry in entries]


@pytest.fixture(params=["directory", "zip"])
def create_image_source(request, tmp_path):
    def create_files(*names):
        if request.param == "zip":
            with zipfile.ZipFile(path := tmp_path / "crops.ZIP", "w") as archive:
                for name in names:
                    archive.writestr(f"wrapper/{name}", name)
            return path
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(name)
        return tmp_path

    return create_files


def test_market_names_are_parsed_and_junk_ids_are_unlabelled(list_entries, create_image_source):
    names = "-1_c1s1_000401_03.jpg", "0000_c2s1_000151_01.jpg", "0007_c6s3_077419_05.jpg.jpg"
    entries = list_entries(
        create_image_source(*names, "Thumbs.db", "__MACOSX/._a.jpg", ".DS_Store", "readme.txt")
    )
    assert get_labels(entries, "identity", "camera") == [
        (None, "c1"),
        (None, "c2"),
        ("0007", "c6"),
        "its name does not fit the layout market",
    ]
    assert entries[2].read().decode() == names[2]


@pytest.mark.parametrize(
    ("names", "options", "expected"),
    [
        (
            ["007/a.jpg", "Zoë/a.png"],
            {"camera": "x", "layout": "people"},
            [("007", "x"), ("Zoë", "x")],
        ),
        (["all/a.jpg", "all/b.jpg"], {}, [(None, None)] * 2),
        (["cam_a/a.jpg", "cam_b/a.jpg"], {"layout": "cameras"}, [(None, "cam_a"), (None, "cam_b")]),
        (["d/1.2.jpg"], {"pattern": "{camera}/{identity}"}, [("1.2", "d")]),
        (["d/(1)_2_3.jpg"], {"pattern": "{camera}/({identity})_*"}, [("1", "d")]),
    ],
)
def test_labels_are_parsed_from_directories_and_patterns(
    list_entries, create_image_source, names, options, expected
):
    assert (
        get_labels(list_entries(create_image_source(*names), **options), "identity", "camera")
        == expected
    )


@pytest.mark.parametrize("directories", [("cam_a", "cam_b"), ("entrance", "lobby"), ("a/b", "c/d")])
def test_ambiguous_directories_require_a_layout(list_entries, create_image_source, directories):
    with pytest.raises(InvalidError, match=f"{directories[0]}.*{directories[1]}.*--layout"):
        list_entries(create_image_source(*(f"{directory}/1.jpg" for directory in directories)))


def test_an_archive_is_not_extracted_and_size_limits_are_enforced(list_entries, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("../out.jpg", b"1")
        archive.writestr("large.jpg", bytes(10_001))
    traversal_entry, oversized_entry = list_entries(path, layout="flat")
    assert (traversal_entry.read(), list(tmp_path.parent.rglob("out.jpg"))) == (b"1", [])
    with pytest.raises(TooLargeError, match="10000 bytes"):
        oversized_entry.read()
    with zipfile.ZipFile(zip_bomb_path := tmp_path / "b.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros.jpg", bytes(10**7))
    with pytest.raises(TooLargeError, match="100 times"):
        list_entries(zip_bomb_path)


@pytest.fixture
def read_manifest(list_entries, tmp_path):
    def parse_manifest(text, file_encoding="utf-8", **options):
        (path := tmp_path / "list.csv").write_bytes(text.encode(file_encoding))
        return list_entries(path, **options)

    return parse_manifest


@pytest.mark.parametrize(
    "text",
    [
        'path,identity,camera,time,box\na/1.jpg,007,Tür,2030-05-17T09:30:00Z,"1,2,30,40"\n',
        "\ufeffExport of May;;;;\r\n;;;;\r\nPath;IDENTITY; Camera ;Captured at;Box\r\n"
        "a\\1.jpg;007;Tür;17.05.2030 11:30;1,2,30,40\r\n;;;;\r\n",
        "sep=\t\nnote\tfile\tperson\tcam\tdate\ttime\tx\ty\tw\th\n"
        "\ta/1.jpg\t007\tTür\t5/17/2030\t11:30 AM\t1\t2\t30\t40",
    ],
)
def test_spreadsheet_manifest_is_parsed_like_plain_csv(read_manifest, text):
    [entry] = entries = read_manifest(text, timezone="Europe/Berlin")
    expected = "007", "Tür", datetime(2030, 5, 17, 9, 30, tzinfo=UTC), "1,2,30,40"
    assert get_labels(entries, "identity", "camera", "captured_at", "box") == [expected]
    assert entry.name == "a/1.jpg"


@pytest.mark.parametrize(
    ("time", "options", "message"),
    [
        ("01/02/2030 10:00Z", {}, "line 2: .* ambiguous; specify --date-order"),
        ("2030-02-01 10:00", {}, "line 2: .* --timezone"),
        ("13/02/2030 10:00Z\nb,02/13/2030 10:00Z", {}, "some dates have the day first"),
        ('"2030', {}, "line 2: invalid quoting"),
        ("é", {"file_encoding": "cp1252"}, "--encoding"),
    ],
)
def test_ambiguous_input_aborts_the_import(read_manifest, time, options, message):
    with pytest.raises(InvalidError, match=message):
        read_manifest(f"path,time\na,{time}\n", **options)


def test_invalid_rows_are_rejected_individually(read_manifest):
    invalid_times = {
        "10:00": "lacks",
        "47620.4": "number",
        "2030-10-27 02:30": "clocks",
        "1,2": "more cells",
    }
    invalid_times |= {"02/13/2030": "month must be", "2030-02-01 10:00 CST": "several zones"}
    invalid_times |= dict.fromkeys(["2030-05-17", "01 02 2030 10:00"], "lacks")
    valid_times = ["01/02/30 10:00", "Fri 01/02/2030 10:00", "1896166800", "Feb 1 2030 11:00 GMT+2"]
    rows = "".join(f"a,{time}\n" for time in [*invalid_times, *valid_times])
    entries = read_manifest(f"path,time\n{rows}", timezone="Europe/Berlin", date_order="dmy")
    assert all(
        message in entry.error
        for message, entry in zip(invalid_times.values(), entries, strict=False)
    )
    times = {entry.fields["captured_at"].astimezone(UTC) for entry in entries[len(invalid_times) :]}
    assert times == {datetime(2030, 2, 1, 9, tzinfo=UTC)}


def test_external_id_is_unique_within_a_manifest(read_manifest):
    entries = read_manifest("path,external_id\na,1\na,1\nb,1\n")
    assert [entry.error for entry in entries] == [None, None, "another image has its external_id"]


@pytest.mark.parametrize("pattern", ["{identity}*.jpg", "{camera}{identity}.jpg", "{person}/*"])
def test_a_pattern_that_could_mislabel_is_rejected(list_entries, create_image_source, pattern):
    with pytest.raises(InvalidError, match="--pattern has"):
        list_entries(create_image_source("a/12.jpg"), pattern=pattern)


def test_mot_boxes_are_cropped_from_their_frames(list_entries, tmp_path):
    frame = np.random.default_rng(0).integers(0, 256, (40, 50, 3), dtype=np.uint8)
    for directory in ("img1", "gt"):
        (tmp_path / directory).mkdir()
    Image.fromarray(frame).save(tmp_path / "img1" / "000003.png")
    (tmp_path / "seqinfo.ini").write_text("[Sequence]\nname=square\nimDir=img1\nframeRate=4\n")
    rows = ["3,7,11,6,10,20,1,1,0.9", "3,8,1,1,9,9,0,1,1", "3,9,1,1,9,9,1,3,1", "4,7,1,1,9,9,1,1,1"]
    (tmp_path / "gt" / "gt.txt").write_text("\n".join([*rows, "5,7,1,1,9,9,1,1,1"]))
    person_entry, missing_frame_entry = list_entries(
        tmp_path, every=2, start="2030-05-17T09:30:00Z"
    )
    assert (np.asarray(Image.open(io.BytesIO(person_entry.read()))) == frame[5:25, 10:20]).all()
    time = datetime(2030, 5, 17, 9, 30, 0, 500_000, tzinfo=UTC)
    assert get_labels([person_entry], "camera", "captured_at", "identity") == [
        ("square", time, None)
    ]
    assert person_entry.fields["track"] == missing_frame_entry.fields["track"]
    with pytest.raises(InvalidError, match="no frame 5"):
        missing_frame_entry.read()

    (tracker_path := tmp_path / "run.txt").write_text(
        "3,7,2,2,9,9,0.8,-1,-1,-1\n3,-1,2,2,9,9,1,-1,-1,-1"
    )
    untracked_entry, tracked_entry = list_entries(tracker_path, frames=tmp_path / "img1")
    assert untracked_entry.fields["track"] is None
    assert tracked_entry.fields["track"] not in (None, person_entry.fields["track"])


@given(st.text("=+-@;'\" \t\na", max_size=8))
def test_formula_escaping_is_safe_and_round_trips(text):
    cells = escape_formula(text).replace("\t", ";").replace("\n", ";").split(";")
    assert not any(cell.lstrip(' "').startswith(tuple("=+-@")) for cell in cells)
    assert unescape_formula(escape_formula(text)) == text


@pytest.mark.parametrize(
    "time",
    [
        *("2030:05:17 09:30:00", "20300517093000", "20300517_093000", "20300517-093000"),
        *("2030-05-17_09-30-00", "2030_05_17_09_30_00", "2030-05-17 09.30.00", "203005170930"),
        *("20300517093000000", "2030:05:17 11:30:00+02:00", "2030-05-17 04:30-05:00"),
        *("1905240600.0", "1905240600000", "1905240600000000", "1905240600000000000"),
    ],
)
def test_times_of_cameras_and_recorders_are_parsed(read_manifest, time):
    [entry] = read_manifest(f"path,time\na,{time}\n", timezone="UTC")
    assert entry.fields["captured_at"] == datetime(2030, 5, 17, 9, 30, tzinfo=UTC)


def test_pandas_formatted_numbers_are_parsed_as_labels(read_manifest):
    entries = read_manifest(
        ",path,pid,camid,track\n0,a,7.0,1.5,-1\n1,b,-1.0,2.0,3.0\n2,c,nan,,'-1\n"
    )
    expected = [("7", "1.5", None), (None, "2.0", "3.0"), (None, None, "-1")]
    assert get_labels(entries, "identity", "camera", "track") == expected


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        (
            "0000_000_01_morning_8_0.jpg",
            {"pattern": "{identity}_*_{camera}_*"},
            ("0000", "01", None),
        ),
        ("a_b_lobby.jpg", {"pattern": "*_{camera}.jpg"}, (None, "lobby", None)),
        ("20300517_c1_0001.jpg", {}, (None, None, None)),
        ("093000_c1_0001.jpg", {}, (None, None, None)),
        ("0001_C6_F0099_X30823.jpg", {}, ("0001", "c6", None)),
        ("0007/0007C2T0003F001.jpg", {}, ("0007", "c2", "0007T0003")),
        ("00-1/00-1C1T0001F001.jpg", {}, (None, "c1", "00-1T0001")),
        ("Unknown/a.jpg", {"layout": "people"}, (None, None, None)),
        ("person/a.jpg", {}, (None, None, None)),
    ],
)
def test_filenames_yield_no_spurious_labels(
    list_entries, create_image_source, name, options, expected
):
    ignored_paths = "ann/@eaDir/a.jpg/SYNOPHOTO_THUMB_M.jpg", "#recycle/a.jpg", "$RECYCLE.BIN/a.jpg"
    entries = list_entries(create_image_source(name, *ignored_paths), **options)
    assert get_labels(entries, "identity", "camera", "track") == [expected]


@pytest.mark.parametrize("layout", ["auto", "people", "flat"])
def test_class_directories_are_not_identities(list_entries, create_image_source, layout):
    with pytest.raises(InvalidError, match="named after a detector's class"):
        list_entries(create_image_source("person/a.jpg", "backpack/a.jpg"), layout=layout)
