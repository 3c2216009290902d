"""Tests files that resemble a supported format, which must be read correctly or be rejected."""

import io
import json

import pytest
from PIL import Image

from app.errors import InvalidError
from tests.app.importing.scenes import HEIGHT, WIDTH, encode_frame, locate_crops, write_files
from tests.app.importing.test_mot import EXPECTED_CROPS, build_frames, format_rows

FRAMES = {f"{index + 1}.png": encode_frame(index) for index in range(3)}
CORNER_BOX_ROWS = "".join(
    f"{index + 1}.png,{x},50,{x + 48},150,person\n" for index, x, *_ in EXPECTED_CROPS
)


@pytest.fixture
def read_files(list_entries, tmp_path):
    def list_files(files, source="", **options):
        return list_entries(write_files(tmp_path, files) / source, **options)

    return list_files


@pytest.fixture
def read_boxes(read_files, tmp_path):
    def list_boxes(text, frames=None, **options):
        files = {"run.txt": text, **(frames or build_frames("frames"))}
        return read_files(files, "run.txt", frames=tmp_path / "frames", camera="lobby", **options)

    return list_boxes


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("", "{frame} 7\t{x} 51\t48 100"),
        ("", "\ufeff{frame},7,{x},51,48,100"),
        ("0,1,2,3,4,5\n", "{frame},7,{x},51,48,100"),
        (",0,1,2,3,4,5\n", "{index},{frame},7,{x},51,48,100"),
        ("frame, track id, x, y, w, h\n", "{frame}, 7, {x}, 51, 48, 100"),
        ("frame,person_id,x,y,w,h\n", "{frame},7,{x},51,48,100"),
        ("frame,tid,x,y,w,h\n", "{frame},7,{x},51,48,100"),
        ("", "{frame},7,{x},51,48,100,0,0.9\n{frame},8,1,1,90,30,2,0.8"),
        ("", "{frame},7,{x},51,48,100,person\n{frame},8,1,1,90,30,car"),
        ("", "{frame},7,{x},51,48,100,1,-1,-1,-1,Person\n{frame},8,1,1,90,30,1,-1,-1,-1,Car"),
        ("frame,id,x,y,w,h,type\n", "{frame},7,{x},51,48,100,person\n{frame},8,1,1,90,30,car"),
        ("4,8,1,1,90,30,0.9,0.5\n", "{frame},7,{x},51,48,100,0.9,0\n{frame},8,1,1,90,30,0.9,2"),
    ],
)
def test_tracker_layouts_yield_one_track_of_the_person(read_boxes, header, template):
    entries = read_boxes(header + format_rows(template))
    assert locate_crops(entries) == EXPECTED_CROPS
    [track] = {entry.fields["track"] for entry in entries}
    assert track.endswith("-7")


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("1 1{frame} {frame} {x} 51 48 100 -1 -1", "start in column 4.*--columns"),
        ("7,{frame},{x},51,48,100", "frames 7 to 7, but the files have the numbers 1 to 4"),
    ],
)
def test_shifted_columns_abort_the_import(read_boxes, template, message):
    with pytest.raises(InvalidError, match=message):
        read_boxes(format_rows(template))


def test_ignored_box_in_frame_0_implies_zero_based_numbering(read_boxes):
    rows = "0,7,25,51,48,100,0,1,1\n1,7,97,51,48,100,1,1,1\n"
    assert locate_crops(read_boxes(rows)) == EXPECTED_CROPS[1:2]


def test_flagged_boxes_of_2015_ground_truth_are_skipped(read_files):
    rows = format_rows("{frame},7,{x},51,48,100,1,-4.1,7.3,0\n{frame},8,1,1,30,90,0,-3.1,2.2,0")
    assert locate_crops(read_files({"gt/gt.txt": rows, **build_frames("img1")})) == EXPECTED_CROPS


def test_zero_based_tracker_with_no_box_in_frame_0_is_detected_from_pixels(read_boxes):
    frames = {}
    for number in range(1, 6):
        frame = Image.new("RGB", (WIDTH, HEIGHT), "grey")
        if number > 1:
            frame.paste("red", (40 * number, 50, 40 * number + 40, 150))
        frame.save(file := io.BytesIO(), "PNG")
        frames[f"frames/{number}.png"] = file.getvalue()
    zero_based_rows, one_based_rows = (
        "".join(f"{number + offset},7,{40 * number + 1},51,40,100\n" for number in (2, 3, 4))
        for offset in (-1, 0)
    )
    with pytest.raises(InvalidError, match=r"count frames from 0; specify --first-frame 0 if"):
        read_boxes(zero_based_rows, frames)
    for entries in (
        read_boxes(zero_based_rows, frames, first_frame=0),
        read_boxes(one_based_rows, frames),
    ):
        colours = [Image.open(io.BytesIO(entry.read())).getcolors() for entry in entries]
        assert colours == [[(4000, (255, 0, 0))]] * 3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('path,identity\na,\xa0Ann\xa0\nb,\xa0"Ann"\xa0\nc,Ann\u200b\n', ["Ann"] * 3),
        ("path,identity\na,Ann\xa0Lee\n", ["Ann Lee"]),
        ("path,identity\na,NA\nb,NULL\nc,#N/A\nd,Na\n", [None, None, None, "Na"]),
        ("path,identity\na,7.0\nb,7\nc,007\n", ["7", "7", "007"]),
        ("path identity camera\na 7 2\n", ["7"]),
        ("image_name,path,identity,label,category\nb,a,7,x,y\n", ["7"]),
        ("path,identity,category\na,7,adult\nb,8,staff\n", ["7", "8"]),
        ('path,identity,category,box\na,7,staff,"1,1,20,50"\n', ["7"]),
        ("path,identity,label\na,7,person\nb,8,car\n", ["7"]),
    ],
)
def test_manifest_identities_are_normalized(read_files, text, expected):
    entries = read_files({"list.csv": text}, "list.csv")
    assert [entry.error or entry.fields["identity"] for entry in entries] == expected
    assert entries[0].name == "a"


def test_a_rounded_identity_is_rejected(read_files):
    [entry] = read_files({"list.csv": "path,identity\na,9.01E+18\n"}, "list.csv")
    assert "lost digits" in entry.error


def test_directory_labels_are_stripped(read_files):
    entries = read_files({"Ann\xa0/a.png": b"", " Ann/b.png": b""}, layout="people")
    assert [entry.fields["identity"] for entry in entries] == ["Ann"] * 2


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("width,height,xmin,ymin,xmax,ymax", "480,400,48,100,144,300"),
        ("width,height,xmin,ymin,xmax,ymax", "48,100,24,50,72,150"),
        ("image_width,image_height,x,y,w,h", "120,100,12,25,24,50"),
    ],
)
def test_manifest_boxes_are_scaled_to_a_resized_image(read_files, header, cells):
    entries = read_files({"list.csv": f"path,{header}\n1.png,{cells}\n", **FRAMES}, "list.csv")
    assert locate_crops(entries) == EXPECTED_CROPS[:1]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        (",,,", "24,50,48,100"),
        ("a,b,c,d", "24px,50px,48px,100px"),
        ("startX,endX,startY,endY", "24,72,0,150"),
        ("coords", '"tensor([24., 50., 72., 150.])"'),
        ("detection", "24 50 72 150 0.9"),
        ("crop", "48x100+24+50"),
    ],
)
def test_unknown_box_columns_abort_the_import(read_files, header, cells):
    with pytest.raises(InvalidError, match="look like a box"):
        read_files({"list.csv": f"path,{header}\n1.png,{cells}\n"}, "list.csv")


def build_coco(**attributes):
    return {
        "images": [
            {"id": index, "file_name": f"{index + 1}.png", "video_id": index // 2}
            for index in range(3)
        ],
        "annotations": [
            {"image_id": index, "category_id": 1, "bbox": box, **attributes}
            for index, *box in EXPECTED_CROPS
        ],
        "categories": [{"id": 1, "name": "person\xa0"}],
    }


def test_coco_labels_are_stripped_and_tracks_belong_to_their_video(read_files):
    entries = read_files({"a.json": build_coco(person_id="\xa0Ann", instance_id=4), **FRAMES})
    assert locate_crops(entries) == EXPECTED_CROPS
    labels = [(entry.fields["identity"], entry.fields["track"][7:]) for entry in entries]
    assert labels == [("Ann", "0-4"), ("Ann", "0-4"), ("Ann", "1-4")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", json.dumps(build_coco()).encode("utf-16"), "--encoding"),
        ("a.json", json.dumps(build_coco()).replace("rson", "rsön").encode("cp1252"), "--encoding"),
        ("a.json", build_coco() | {"annotations": []}, "holds no images"),
        ("a.json", [{"data": {"image": "1.png"}, "annotations": []}], "no submitted rectangle"),
        ("a.json", {"regions": [{"boundingBox": {"left": 2}}]}, "seems to hold boxes"),
        ("1.png.json", {"objects": [{"points": {"exterior": [[1, 2]]}}]}, "seems to hold boxes"),
        ("output.manifest", '{"annotations": [{"left": 1}]}', "seems to hold boxes"),
        ("a.csv", CORNER_BOX_ROWS, "seems to hold boxes"),
        ("_annotations.txt", "1.png 24,50,72,150,0\n", "seems to hold boxes"),
        ("1.txt", "Person 24 50 72 150\n", "not normalised"),
        ("labels/1.txt", "", "holds no images"),
        ("labels.txt", "car\nperson\n", "classes car"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_annotated_frames_are_never_imported_uncropped(read_files, name, content, message):
    labels = {"1.txt": "0 0.2 0.5 0.2 0.5"} if name == "labels.txt" else {}
    with pytest.raises(InvalidError, match=message):
        read_files({name: content, **labels, **FRAMES})


@pytest.mark.parametrize(
    ("directory", "template", "track"),
    [
        ("labels_with_ids", "0 1 {} 0.5 0.2 0.5", "1"),
        ("annotations", "0 {} 0.5 0.2 0.5", ""),
        ("labels", "0 {} 0.5 0.2 0.5" + " 0 0" * 17, ""),
    ],
)
def test_yolo_variants_yield_the_same_crops(read_files, directory, template, track):
    labels = {
        f"{directory}/{index + 1}.txt": template.format(x / 240 + 0.1)
        for index, x, *_ in EXPECTED_CROPS
    }
    entries = read_files(labels | {f"images/{name}": data for name, data in FRAMES.items()})
    assert locate_crops(entries) == EXPECTED_CROPS
    assert {(entry.fields["track"] or "")[7:] for entry in entries} == {track}


def test_a_single_label_studio_task_is_read(read_files):
    result = {"value": {"x": 10, "y": 25, "width": 20, "height": 50}}
    task = {"data": {"image": "1.png"}, "annotations": [{"result": [result]}]}
    assert locate_crops(read_files({"1.json": task, **FRAMES})) == EXPECTED_CROPS[:1]
