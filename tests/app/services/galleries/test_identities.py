import pytest

from app.database.tables import images
from app.services.context import open_context
from app.services.galleries import identities
from tests.support.api_calls import draw_person_jpeg, upload_images
from tests.support.stores import build_settings


@pytest.mark.parametrize("database", ["sqlite"])
def test_concurrently_added_identity_does_not_make_pagination_skip_any(service, api, monkeypatch):
    *_, unlabelled_id = upload_images(
        api, *map(draw_person_jpeg, range(4)), identity=["a", "c", "e", ""]
    )
    list_distinct_names = identities.list_distinct_names
    with open_context(build_settings(service.variables)) as context:

        def list_names_then_label(*arguments):
            names = list_distinct_names(*arguments)
            with context.database.write() as connection:
                connection.execute(images.update().filter_by(id=unlabelled_id).values(identity="b"))
            return names

        monkeypatch.setattr(identities, "list_distinct_names", list_names_then_label)
        options = {"gallery": api.params["gallery"], "limit": 2}
        first_page = identities.list_identities(context, after="", **options)
        second_page = identities.list_identities(context, after=first_page.next, **options)
    assert [identity.name for identity in first_page.items + second_page.items] == [
        "a",
        "b",
        "c",
        "e",
    ]
