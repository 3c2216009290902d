"""The responses that are recorded from the released service and compared with the current one."""

from tests.compatibility.interface import FIXTURE_DIRECTORY
from tests.support.api_calls import assert_status, list_all_items, post_files

DATA_ARCHIVE = FIXTURE_DIRECTORY / "stored_data.tar.xz"
# bfloat16 depends on the processor, so its scores could not be compared between machines.
SERVICE_VARIABLES = {"REID_MODEL": "gog", "REID_PRECISION": "float32", "REID_JOB_NICENESS": "0"}


def embed_probe(client, probe_path, model):
    """Create a gallery of `model`, and return its vector of the image at `probe_path`."""
    assert_status(client.post("/galleries", json={"name": model, "model": model}), 201)
    query = {"gallery": model}
    response = post_files(client, "/embed", probe_path.read_bytes(), camera="door", params=query)
    return assert_status(response)["items"][0]["vector"]


def match_probe(client, probe_path, gallery):
    """Return the [image id, score] of the best matches of the image at `probe_path`."""
    query = {"gallery": gallery, "k": 5}
    response = post_files(client, "/match", probe_path.read_bytes(), camera="door", params=query)
    return [[match["id"], match["score"]] for match in assert_status(response)["matches"]]


def list_records(client):
    """Return the stored records that the API lists, by path."""
    return {
        path: list_all_items(client, path, gallery=gallery)
        for gallery, paths in {
            "shop": ("/gallery", "/identities", "/cameras", "/holds"),
            "default": ("/probes",),
        }.items()
        for path in paths
    }
