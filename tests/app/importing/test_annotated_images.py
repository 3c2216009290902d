"""Tests manifests with boxes, COCO, YOLO and Label Studio, and annotations that have no reader."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from app.errors import InvalidError
from app.importing.boxes import BoxEncoding
from tests.app.importing.scenes import encode_frame, locate_crops, write_files

FRAME, PERSON_CROP = encode_frame(5), (5, 96, 50, 48, 100)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("filename,width,height,class,xmin,ymin,xmax,ymax\na.png,240,200,person,96,50,144,150", {}),
        ("image;x1;y1;x2;y2;label\na.png;96,0;50;144;150;Person\na.png;0;0;90;30;car", {}),
        (
            "path,xmin,ymin,xmax,ymax,class,name\na.png,96,50,144,150,7,person\na.png,0,0,9,9,0,bag",
            {},
        ),
        ("path,width,height,bbox_x,bbox_y,bbox_width,bbox_height\na.png,240,200,96,50,48,100", {}),
        ("path,XMin,XMax,YMin,YMax\na.png,0.4,0.6,0.25,0.75", {}),
        ("path,x_center,y_center,w,h\na.png,0.5,0.5,0.2,0.5", {}),
        ("path,x,y,w,h\na.png,40%,25%,20%,50%", {}),
        ('path,xyxy\na.png,"[96.0, 50.0, 144.0, 150.0]"', {}),
        ('path,box\na.png,"96,50,144,150"', {"box_format": "xyxy"}),
        ("Datei,L,O,R,U\na.png,96,50,144,150", {"columns": "path,x1,y1,x2,y2"}),
        ("a.png,96,50,144,150,0.9", {"columns": "path,x1,y1,x2,y2"}),
    ],
)
def test_a_manifest_box_is_read_in_any_format(list_entries, tmp_path, text, options):
    write_files(tmp_path, {"a.png": FRAME, "boxes.csv": text})
    assert locate_crops(list_entries(tmp_path / "boxes.csv", **options)) == [PERSON_CROP]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "path,links,oben,rechts,unten\na.png,96,50,144,150"),
        ("a.csv", "path,area\na.png,96 50 48 100"),
        ("a.csv", 'path,region_shape_attributes\na.png,"{""x"":96,""width"":48}"'),
        ("a.csv", "path,xmin,ymin,xmax\na.png,96,50,144"),
        ("a.csv", "path,x,y,w,h\na.png,0.5,0.5,0.2,0.5"),
        ("a.xml", "<annotation><object><bndbox></bndbox></object></annotation>"),
        ("a.json", '{"shapes": [{"points": [[96, 50], [144, 150]]}]}'),
        ("a.txt", "Pedestrian 0 0 -0.2 96 50 144 150"),
        ("tracks.txt", "1,7,97,51,48,100"),
    ],
)
def test_unrecognized_boxes_abort_the_import(list_entries, tmp_path, name, text):
    write_files(tmp_path, {"a.png": FRAME, name: text})
    for source in (tmp_path, tmp_path / name):
        with pytest.raises(InvalidError):
            list_entries(source)
    assert "a.png" in [entry.name for entry in list_entries(tmp_path, annotations="ignore")]


def test_files_without_boxes_do_not_change_how_crops_are_read(list_entries, tmp_path):
    files = {"a.txt": "A man in red.", "meta.json": {"n": 1}, "list.csv": "path,box\na.png,\n"}
    entries = list_entries(write_files(tmp_path, files | {"a.png": FRAME}))
    assert [entry.name for entry in entries] == ["a.png", "a.txt", "list.csv", "meta.json"]


def test_a_manifest_of_crops_keeps_only_people(list_entries, tmp_path):
    write_files(tmp_path, {"list.csv": "path,class\na.png,person\nb.png,backpack"})
    assert [entry.name for entry in list_entries(tmp_path / "list.csv")] == ["a.png"]


def build_coco(file_name="a.png", size=(240, 200), **person_fields):
    return {
        "images": [{"id": 3, "file_name": file_name, "width": size[0], "height": size[1]}],
        "categories": [{"id": 1, "name": "car"}, {"id": 2, "name": "person"}],
        "annotations": [
            {"image_id": 3, "category_id": 1, "bbox": [0, 0, 90, 30]},
            {"image_id": 3, "category_id": 2, "bbox": [0, 0, 200, 90], "iscrowd": 1},
            {"image_id": 3, "category_id": 2, "bbox": [96, 50, 48, 100]} | person_fields,
        ],
    }


def build_task(url="/data/upload/1/8a3f1b2c-a.png", **person_fields):
    def build_result(label, **value):
        value = {"x": 40, "y": 25, "width": 20, "height": 50, "rectanglelabels": [label]} | value
        return {"id": label, "original_width": 240, "original_height": 200, "value": value}

    results = [build_result("Person", **person_fields), build_result("Car", x=0)]
    annotations = [{"result": results}, {"was_cancelled": True, "result": []}]
    return {"id": 1, "data": {"image": url}, "annotations": annotations}


def build_minimal_tasks():
    results = build_task()["annotations"][0]["result"]
    regions = [item["value"] | {"original_width": 240, "original_height": 200} for item in results]
    return [{"image": "/data/local-files/?d=site%201/a.png", "label": regions}]


def build_task_table():
    [task], text = build_minimal_tasks(), io.StringIO()
    csv.writer(text).writerows([task, [task["image"], json.dumps(task["label"])]])
    return text.getvalue()


YOLO_BOXES = "1 0.5 0.5 0.2 0.5\n0 0.2 0.1 0.4 0.2\n"
EXPORTS = {
    "coco": {"train/_annotations.coco.json": build_coco(), "train/a.png": FRAME, "test/a.png": b""},
    "coco-cvat": {"annotations/instances.json": build_coco(), "images/default/a.png": FRAME},
    "coco-other-machine": {"c.json": build_coco("C:\\x\\a.png"), "x/a.png": FRAME, "y/a.png": b""},
    "coco-resized": {
        "c.json": build_coco(size=(480, 400), bbox=[192, 100, 96, 200]),
        "a.png": FRAME,
    },
    "coco-macos": {"c.json": build_coco("Zoe\u0308.png"), "x/Zo\u00eb.png": FRAME},
    "csv-macos": {"c.csv": "path,x,y,w,h\n./Zo\u00eb.png,96,50,48,100", "Zoe\u0308.png": FRAME},
    "label-studio": {"project.json": [build_task()], "a.png": FRAME},
    "label-studio-rotated": {
        "project.json": [build_task(x=60, width=100 / 2.4, height=24, rotation=90)],
        "8a3f1b2c-a.png": FRAME,
    },
    "label-studio-minimal": {"project.json": build_minimal_tasks(), "site 1/a.png": FRAME},
    "label-studio-csv": {"project.csv": build_task_table(), "a.png": FRAME},
    "ultralytics": {
        "data.yaml": "names:\n  0: car\n  1: person\n",
        "labels/train/a.txt": YOLO_BOXES,
        "images/train/a.png": FRAME,
        "images/train/background.png": FRAME,
    },
    "darknet": {"obj.names": "car\nperson\n", "data/a.txt": YOLO_BOXES, "data/a.png": FRAME},
    "yolo-polygon": {"labels/a.txt": "0 0.4 0.25 0.6 0.3 0.5 0.75", "a.png": FRAME},
    "yolo-pose": {"labels/a.txt": "0 0.5 0.5 0.2 0.5" + " 0.5 0.4 2" * 17, "a.png": FRAME},
    "roboflow-csv": {
        "x/_annotations.csv": "filename,x1,y1,x2,y2\na.png,96,50,144,150",
        "x/a.png": FRAME,
    },
}


@pytest.mark.parametrize("source_type", ["directory", "archive", "file"])
@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_yields_only_the_person(list_entries, tmp_path, name, source_type):
    source = write_files(tmp_path, EXPORTS[name], as_archive=source_type == "archive")
    if source_type == "file" and (annotation_filename := next(iter(EXPORTS[name]))).endswith(
        ("json", "csv", "yaml")
    ):
        source /= annotation_filename
    assert locate_crops(list_entries(source)) == [PERSON_CROP]


def test_attributes_and_patterns_yield_labels(list_entries, tmp_path):
    document = build_coco("gate/a.png", attributes={"track_id": 4, "person_id": 17})
    write_files(tmp_path, {"c.json": document, "gate/a.png": FRAME})
    [entry] = list_entries(tmp_path / "c.json", pattern="{camera}/*")
    assert (entry.fields["identity"], entry.fields["camera"]) == ("17", "gate")
    assert entry.fields["track"].endswith("-4")


def test_unnamed_yolo_classes_require_person_class(list_entries, tmp_path):
    write_files(
        tmp_path, {"l/a.txt": "1 0.5 0.5 0.2 0.5 0.9 12\n0 .2 .1 .4 .2 0.9 3", "i/a.png": FRAME}
    )
    with pytest.raises(InvalidError, match=r"classes 0, 1.*--person-class"):
        list_entries(tmp_path / "l", frames=tmp_path / "i")
    [entry] = entries = list_entries(tmp_path / "l", frames=tmp_path / "i", person_class=["1"])
    assert (locate_crops(entries), entry.fields["track"][6:]) == ([PERSON_CROP], "-12")


def test_boxes_are_relative_to_the_upright_image(list_entries, tmp_path):
    (exif := Image.Exif())[274] = 6
    rotated_image = Image.open(io.BytesIO(FRAME)).transpose(Image.Transpose.ROTATE_90)
    rotated_image.save(tmp_path / "a.png", exif=exif)
    write_files(tmp_path, {"a.txt": "0 0.5 0.5 0.2 0.5", "c.json": build_coco(size=(200, 240))})
    assert locate_crops(list_entries(tmp_path)) == [PERSON_CROP]
    [error] = locate_crops(list_entries(tmp_path / "c.json"))
    assert error.endswith("annotated at 200 x 240, but a.png is 240 x 200 when upright")


@given(st.tuples(*[st.integers(0, 2000)] * 4), st.tuples(*[st.integers(1, 4000)] * 2))
def test_every_box_encoding_round_trips(box, size):
    x, y, width, height = box
    formats = {
        "xywh": box,
        "xyxy": (x, y, x + width, y + height),
        "cxcywh": (x + width / 2, y + height / 2, width, height),
    }
    for box_format, values in formats.items():
        fractions = [value / side for value, side in zip(values, size * 2, strict=True)]
        units = {
            "pixels": values,
            "normalised": fractions,
            "percent": [100 * fraction for fraction in fractions],
        }
        for name, scaled_values in units.items():
            assert BoxEncoding(box_format, name).convert_to_box(scaled_values, size) == box
