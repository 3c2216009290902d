"""Tests the variants of MOTChallenge's format that trackers and annotation tools write."""

import pytest

from app.errors import InvalidError
from tests.app.importing.scenes import encode_frame, locate_crops, write_files

# One person in the first three of four frames.
EXPECTED_CROPS = [(0, 24, 50, 48, 100), (1, 96, 50, 48, 100), (2, 168, 50, 48, 100)]


def format_rows(template):
    """Return a row for each box of `EXPECTED_CROPS`. MOT counts frames and pixels from 1."""
    return "".join(
        template.format(
            index=index, frame=index + 1, x=x + 1, right=x + 49, left=x / 240, centre=x / 240 + 0.1
        )
        + "\n"
        for index, x, *_ in EXPECTED_CROPS
    )


def build_frames(directory, first_number=1):
    return {f"{directory}/{first_number + index:06}.png": encode_frame(index) for index in range(4)}


@pytest.fixture
def read_boxes(list_entries, tmp_path):
    def list_boxes(text, first_file_number=1, **options):
        write_files(tmp_path, {"run.txt": text, **build_frames("frames", first_file_number)})
        options = {"frames": tmp_path / "frames", "camera": "lobby"} | options
        return list_entries(tmp_path / "run.txt", **options)

    return list_boxes


@pytest.mark.parametrize(
    ("header", "template", "options"),
    [
        ("", "{frame},7,{x},51,48,100", {}),
        ("", "{frame}, 7, {x}, 51, 48, 100, 0.9, -1, -1, -1\r", {}),
        ("", "{frame};7;{x},0;51;48;100;0,91;-1;-1;-1", {}),
        ("", "{frame}\t7\t{x}\t51\t48\t100\t1\t-4.13\t7.2\t0", {}),
        ("", "{frame}  7 {x} 51 48 100 0 0 -1 ", {}),
        ("", "{frame:.18e},7.0e+00,{x:.3e},51,48,100", {}),
        ("# tracker output\nRun of 17 May\n", "{frame},7,{x},51,48,100", {}),
        ("frame,id,bb_left,bb_top,bb_width,bb_height\n", "{frame},7,{x},51,48,100", {}),
        ("# frame id x y w h\n", "{frame} 7 {x} 51 48 100", {}),
        ("x_min,y_min,x_max,y_max,tracker_id,frame\n", "{x},51,{right},151,7,{frame}", {}),
        ("frame,id,cx,cy,w,h\n", "{frame},7,{centre},0.5,0.2,0.5", {}),
        ("", "{frame},7,{x},51,{right},151", {"box_format": "xyxy"}),
        ("", "{frame},7,{left},0.25,0.2,0.5", {"box_units": "normalized"}),
        ("", "3 7 {frame} {x} 51 48 100", {"columns": "camera,id,frame,x,y,w,h"}),
        ("Bild,Nr,L,O,B,Höhe\n", "{frame},7,{x},51,48,100", {"columns": "frame,id,x,y,w,h"}),
    ],
)
def test_variants_yield_the_same_crops(read_boxes, header, template, options):
    entries = read_boxes(header + format_rows(template), **options)
    assert locate_crops(entries) == EXPECTED_CROPS
    [track] = {entry.fields["track"] for entry in entries}
    assert track.endswith("-7")


@pytest.mark.parametrize(
    ("frame_placeholder", "first_file_number", "options"),
    [
        ("index", 0, {}),
        ("index", 1, {}),
        ("frame", 0, {"first_frame": 1}),
        ("index", 500, {"first_frame": 0}),
    ],
)
def test_frames_are_aligned_with_their_files(
    read_boxes, frame_placeholder, first_file_number, options
):
    text = format_rows(f"{{{frame_placeholder}}},7,{{x}},51,48,100")
    entries = read_boxes(text, first_file_number, start="2030-05-17T09:30:00Z", fps=1, **options)
    assert locate_crops(entries) == EXPECTED_CROPS
    assert [entry.fields["captured_at"].second for entry in entries] == [0, 1, 2]


@pytest.mark.parametrize(
    ("header", "template", "first_file_number", "message"),
    [
        ("", "{frame},7,{x},51,48,100", 0, "--first-frame"),
        ("", "{index},7,{x},51,48,100", 500, "--first-frame"),
        ("", "{frame},7,{x},51,{right},151", 1, "--box-format xyxy"),
        ("", "{frame},7,{left},0.25,0.2,0.5", 1, "normalised.*--box-units"),
        ("", "{frame},7,10.5,25,20,50", 1, "--box-units percent"),
        ("", "1 7 {frame} {x} 51 48 100 -1 -1", 1, "several boxes.*--columns"),
        ("Bild,Nr,L,O,B,Höhe\n", "{frame},7,{x},51,48,100", 1, "unknown column names"),
        ("", "{frame},7,{x},51,48,100,0.9,2,-1", 1, "classes 2.*--person-class"),
        ("", "{frame},7,{x},51,48,100,1,{index},0,0", 1, "classes 0, 1, 2.*--person-class"),
        ("camera,frame,id,x,y,w,h\n", "{frame},1,7,{x},51,48,100", 1, "cameras 1, 2, 3"),
    ],
)
def test_ambiguous_boxes_abort_the_import(read_boxes, header, template, first_file_number, message):
    with pytest.raises(InvalidError, match=message):
        read_boxes(header + format_rows(template), first_file_number)


@pytest.mark.parametrize(
    ("person_cells", "non_person_cells", "options"),
    [
        ("0.9,0,-1", "0.9,1,-1", {}),
        ("0.9,0,-1,-1", "0.9,2,-1,-1", {}),
        ("0,0,3", "1,1,0", {}),
        ("1,1,0.8", "1,3,1", {}),
        ("1,1,0.8", "0,1,1", {}),
        ("0.9,person", "0.9,car", {}),
        ("0.9,4,-1", "0.9,0,-1", {"person_class": ["4"]}),
    ],
)
def test_only_people_are_imported(read_boxes, person_cells, non_person_cells, options):
    text = format_rows(
        f"{{frame}},7,{{x}},51,48,100,{person_cells}\n{{frame}},8,1,1,90,30,{non_person_cells}"
    )
    assert locate_crops(read_boxes(text, **options)) == EXPECTED_CROPS


def test_large_track_ids_are_parsed_without_precision_loss(read_boxes):
    ids = [9 * 10**18 + 1, 9 * 10**18 + 2, 2**64 - 1, "a7-f3"]
    entries = read_boxes(
        "".join(
            f"{frame_number},{track_id},25,51,48,100\n"
            for frame_number, track_id in enumerate(ids, 1)
        )
    )
    tracks = [entry.fields["track"] and entry.fields["track"][7:] for entry in entries]
    assert tracks == [str(ids[0]), str(ids[1]), None, "a7-f3"]


def test_invalid_rows_are_rejected_individually(read_boxes):
    rows = [
        "1,7,25,51,48,100",
        "2,,97,51,48,100",
        "3,7,nan,51,48,100",
        "4,9E+18,1,1,48,100",
        "4,7,1",
    ]
    assert locate_crops(read_boxes("\n".join(rows))) == [
        EXPECTED_CROPS[0],
        "line 2: the column id is empty",
        "line 3: the column left has 'nan', which is not a number",
        "line 4: the column id has '9E+18', which has lost digits; save it as text",
        "line 5: the column top is empty",
    ]


@pytest.mark.parametrize("as_archive", [False, True])
def test_a_cvat_export_uses_its_class_names(list_entries, tmp_path, as_archive):
    boxes = format_rows("{frame},7,{x},51,48,100,1,2,1.0\n{frame},8,1,1,90,30,1,1,1.0")
    files = {"gt/gt.txt": boxes, "gt/labels.txt": "car\r\nPerson\r\n", **build_frames("img1", 0)}
    assert (
        locate_crops(list_entries(write_files(tmp_path, files, as_archive=as_archive)))
        == EXPECTED_CROPS
    )


def test_each_nested_sequence_is_a_camera(list_entries, tmp_path):
    boxes = format_rows("{frame},7,{x},51,48,100,1,1,1")
    files = {"train/a/gt/gt.txt": boxes, "train/b/det/det.txt": boxes}
    files |= build_frames("train/a/img1") | build_frames("train/b/frames")
    files["train/b/seqinfo.ini"] = "[Sequence]\nname=gate\nimDir=frames\n"
    entries = list_entries(write_files(tmp_path, files, as_archive=True))
    assert locate_crops(entries) == EXPECTED_CROPS * 2
    assert [entry.fields["camera"] for entry in entries] == ["a"] * 3 + ["gate"] * 3
