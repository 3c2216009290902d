"""The audit entries that requests create, and GET /audit."""

import uuid
from datetime import UTC, datetime

import pytest

from app.auth.api_keys import KeyRequest, create_key, revoke_key
from app.database.audit import audit_entries
from tests.support.api_calls import (
    assert_problem,
    assert_status,
    draw_person_jpeg,
    get_ids,
    get_match_response,
    list_all_items,
    post_files,
    sqlite_only,
    upload_images,
)
from tests.support.service import build_auth_headers, run_service
from tests.support.stores import create_store, fetch_rows, open_database
from tests.support.synthetic_cameras import populate_gallery


def list_entries(client, **query):
    return list_all_items(client, "/audit", **query)


def list_calls(client, **query):
    return [entry["call"] for entry in list_entries(client, **query)]


def test_a_search_is_logged_with_its_probe_and_its_matches(api):
    upload_images(api, draw_person_jpeg(1), draw_person_jpeg(2), identity=["ada", "ben"])
    [probe_id] = upload_images(api, draw_person_jpeg(1, 1), path="/probes")
    start_time = datetime.now(UTC)
    response = api.get("/match", params={"probe": probe_id, "k": 1})
    [entry] = list_entries(api, action="search")
    assert start_time <= datetime.fromisoformat(entry.pop("at")) <= datetime.now(UTC)
    assert entry.pop("details").items() >= {"searched": 2, "matches": 1}.items()
    assert entry == {
        "id": entry["id"],
        "key": "local",
        "address": "127.0.0.1",
        "request_id": response.headers["x-request-id"],
        "action": "search",
        "call": "GET /match",
        "outcome": "ok",
        "status": 200,
        "gallery": api.params["gallery"],
        "images": get_ids(response.json()["matches"]),
        "probes": [probe_id],
        "jobs": [],
    }
    assert list_calls(api, identity="ada") == ["GET /match", "POST /gallery"]
    assert list_calls(api, identity="ben") == ["POST /gallery"]


def test_erased_identity_is_searchable_and_not_stored_in_plain_text(api, service):
    name, other_name = f"Zoë {uuid.uuid4().hex}", uuid.uuid4().hex
    first_image_id, second_image_id = upload_images(
        api,
        (f"{other_name}.jpg", draw_person_jpeg(1)),
        draw_person_jpeg(2),
        identity=name,
        external_id=[other_name, "other"],
    )
    assert api.get(f"/gallery/{first_image_id}/image").is_success
    assert_status(api.patch(f"/gallery/{second_image_id}", json={"identity": other_name}))
    assert_status(api.delete(f"/identities/{name}"), 204)
    assert_status(api.delete(f"/gallery/{second_image_id}"), 204)
    assert_problem(api.get(f"/identities/{name}"), 404)
    assert_problem(api.get("/gallery", params={"gallery": other_name}), 404)
    entries = list_entries(api, identity=name)
    assert [(entry["call"], entry["outcome"], entry["images"]) for entry in entries] == [
        ("GET /identities/{name}", "refused", []),
        ("DELETE /identities/{name}", "ok", [first_image_id]),
        ("PATCH /gallery/{id}", "ok", [second_image_id]),
        ("GET /gallery/{id}/image", "ok", [first_image_id]),
        ("POST /gallery", "ok", [first_image_id, second_image_id]),
    ]
    assert (entries[1]["action"], entries[1]["details"]) == ("erase", {"erased": 1})
    assert list_calls(api, identity=other_name, action="erase") == ["DELETE /gallery/{id}"]
    stored_entries_text = str(fetch_rows(service.variables, audit_entries.select()))
    assert name not in stored_entries_text
    assert other_name not in stored_entries_text


@sqlite_only
def test_entries_are_filtered_and_paginated(api):
    image_ids = [upload_images(api, draw_person_jpeg(person))[0] for person in range(3)]
    boundary_time = datetime.now(UTC).isoformat()
    get_match_response(api, image=image_ids[0], k=1)
    assert_problem(api.delete(f"/gallery/{image_ids[0]}0000"), 404)
    change_entries = list_entries(api, action="change", until=boundary_time, limit=2)
    assert [entry["images"] for entry in change_entries] == [
        [image_id] for image_id in reversed(image_ids)
    ] + [[]]
    assert list_calls(api, image=image_ids[0]) == ["GET /match", "POST /gallery"]
    assert list_calls(api, since=boundary_time, action=["search", "change"]) == ["GET /match"]
    assert list_calls(api, outcome="refused") == ["DELETE /gallery/{id}"]
    assert list_calls(api, request_id=change_entries[0]["request_id"]) == ["POST /gallery"]
    assert (
        list_entries(api, key="nobody")
        == list_entries(api, identity="%")
        == list_entries(api, outcome="unfinished")
        == []
    )
    for query in ({"action": "sing"}, {"since": "noon"}, {"who": "me"}, {"identity": "\0"}):
        assert_problem(api.get("/audit", params=query), 422)


@sqlite_only
def test_jobs_form_field_galleries_and_erased_galleries_are_logged(api, service):
    name, image_ids = api.params["gallery"], list(populate_gallery(api, range(4)))
    job_id = assert_status(service.client.post("/evaluate", json={"gallery": name}), 202)["id"]
    service.client.post(f"/jobs/{job_id}/cancel")
    assert_problem(service.client.get(f"/jobs/{job_id}/samples/1"), 404)
    assert_status(api.get(f"/jobs/{job_id}"))
    assert list_calls(api, job=job_id) == [
        "GET /jobs/{id}/samples/{step}",
        "POST /jobs/{id}/cancel",
        "POST /evaluate",
    ]
    assert_status(post_files(service.client, "/match", draw_person_jpeg(), gallery=name))
    assert list_calls(api, action="search") == ["POST /match"]
    assert_status(service.client.delete(f"/galleries/{name}"), 204)
    [entry] = list_entries(api, action="erase")
    assert (sorted(entry["images"]), entry["details"]) == (image_ids, {"erased": len(image_ids)})


@sqlite_only
def test_an_erasure_lists_only_the_erased_ids(api):
    erased_id, retained_id = upload_images(
        api, draw_person_jpeg(1), draw_person_jpeg(2), identity=["ada", "ben"]
    )
    body = f'{{"ids": [{erased_id}.0, "+0{retained_id}"], "dry_run": true}}'.encode("utf-8-sig")
    assert_status(api.post("/erase", content=body, headers={"content-type": "Application/JSON"}))
    assert list_entries(api, action="view")[0]["images"] == [erased_id, retained_id]
    assert_status(api.post("/erase", json={"ids": [erased_id, retained_id], "identity": ["ada"]}))
    assert [entry["images"] for entry in list_entries(api, action="erase")] == [[erased_id]]
    assert list_entries(api, action="erase", identity="ben") == []


def test_a_search_with_another_gallerys_image_is_logged_in_both(api, service):
    [image_id], name = upload_images(api, draw_person_jpeg(1), identity="ada"), uuid.uuid4().hex
    assert_status(service.client.post("/galleries", json={"name": name}), 201)
    with service.connect(name) as other_client:
        [match_id] = upload_images(other_client, draw_person_jpeg(2))
        get_match_response(other_client, image=image_id)
        assert [entry["images"] for entry in list_entries(other_client, action="search")] == [
            [image_id, match_id]
        ]
        assert list_entries(other_client, identity="ada") == []
    assert [entry["images"] for entry in list_entries(api, action="search", identity="ada")] == [
        [image_id]
    ]


@pytest.fixture
def authenticated_service(tmp_path):
    with create_store("sqlite", tmp_path) as store, open_database(store) as database:
        database.migrate_schema()

        def create_api_key(name, role, *galleries):
            return create_key(database, KeyRequest(name=name, role=role, galleries=galleries)).key

        with run_service(
            key=create_api_key("root", "admin"), REID_LOCAL_WORKER=False, **store
        ) as service:
            yield service, create_api_key, database


def test_entries_record_their_key_are_scoped_to_it_and_persist_after_a_crash(authenticated_service):
    service, create_api_key, database = authenticated_service
    admin_client = service.client
    assert_status(admin_client.post("/galleries", json={"name": "own"}), 201)
    [image_id] = upload_images(admin_client, draw_person_jpeg(), identity="ada")
    tenant_key, read_key, revoked_key = (
        create_api_key("tenant", "admin", "own"),
        create_api_key("reader", "read"),
        create_api_key("gone", "read"),
    )
    revoke_key(database, name="gone")
    assert_problem(
        admin_client.delete(f"/gallery/{image_id}", headers=build_auth_headers(read_key)), 403
    )
    assert_problem(admin_client.get("/audit", headers=build_auth_headers(read_key)), 403)
    assert_problem(admin_client.get("/gallery", headers=build_auth_headers(revoked_key)), 401)
    assert_problem(admin_client.get("/nothing", headers=build_auth_headers("wrong")), 401)
    assert_problem(
        admin_client.get(
            f"/gallery/{image_id}?gallery=own", headers=build_auth_headers(tenant_key)
        ),
        404,
    )
    assert [
        (entry["key"], entry["call"], entry["status"], entry["gallery"])
        for entry in list_entries(admin_client, outcome="refused")
    ] == [
        ("tenant", "GET /gallery/{id}", 404, "own"),
        (None, "no route", 401, None),
        ("gone", "GET /gallery", 401, "default"),
        ("reader", "GET /audit", 403, None),
        ("reader", "DELETE /gallery/{id}", 403, "default"),
    ]

    def get_audit_as_tenant(**query):
        return admin_client.get("/audit", params=query, headers=build_auth_headers(tenant_key))

    visible_entries = assert_status(get_audit_as_tenant())["items"]
    assert [entry["call"] for entry in visible_entries] == ["GET /gallery/{id}", "POST /galleries"]
    assert assert_status(get_audit_as_tenant(identity="ada"))["items"] == []
    assert_problem(get_audit_as_tenant(gallery="default"), 403)

    bound_key_headers = build_auth_headers(create_api_key("prober", "admin", "default"))
    for name in ("own", "absent"):
        assert_problem(
            admin_client.post("/evaluate", json={"gallery": name}, headers=bound_key_headers), 403
        )
    assert (
        assert_status(admin_client.get("/audit?key=prober", headers=bound_key_headers))["items"]
        == []
    )

    [last_image_id] = upload_images(admin_client, draw_person_jpeg(1))
    service.process.kill()
    stored_entries = fetch_rows(
        service.variables, audit_entries.select().order_by(audit_entries.c.id)
    )
    assert (stored_entries[-1].call, stored_entries[-1].subjects) == (
        "POST /gallery",
        f" i{last_image_id} ",
    )
    assert [row.call for row in stored_entries if row.outcome == "unfinished"] == ["reid serve"]
