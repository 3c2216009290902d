"""Tests the requests that detect a concurrent change, and those that undo a change."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    list_all_items,
    upload_images,
)


def test_one_of_several_concurrent_relabellings_with_expected_labels_succeeds(api):
    [image_id] = upload_images(api, draw_person_jpeg(), captured_at="2030-01-01T10:00:00.25Z")
    expected_labels = {"identity": None, "captured_at": "2030-01-01T11:00:00.25+01:00"}

    def relabel_image(name):
        return api.patch(
            f"/gallery/{image_id}", json={"identity": name, "expected": expected_labels}
        )

    with ThreadPoolExecutor() as pool:
        responses = sorted(pool.map(relabel_image, "abcd"), key=lambda item: item.status_code)
    assert [response.status_code for response in responses] == [200, 412, 412, 412]
    assert f"the identity of image {image_id} was changed" in assert_problem(responses[1], 412)
    assert list_all_items(api)[0]["identity"] == responses[0].json()["identity"]


def test_answer_without_replace_keeps_an_earlier_answer(api):
    first_image_id, second_image_id = upload_images(api, draw_person_jpeg(0), draw_person_jpeg(1))
    body = {"first": first_image_id, "second": second_image_id, "answer": "same", "replace": False}
    stored_answer = assert_status(api.post("/review/answers", json=body), 201)
    body |= {"first": second_image_id, "second": first_image_id, "answer": "different"}
    assert "'same' already" in assert_problem(api.post("/review/answers", json=body), 412)
    assert list_all_items(api, "/review/answers") == [stored_answer]
