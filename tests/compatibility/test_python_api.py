"""The imports, methods and parameters that the released documentation shows still exist.

They are written as strings, so that a tool that renames references leaves them unchanged.
"""

import inspect
from pkgutil import resolve_name

import pytest

# Each entry is the module, the attribute, and the parameters that the documentation passes by name.
DOCUMENTED_CALLABLES = """
    reid_client Client key gallery
    reid_client Client.accept
    reid_client Client.add to
    reid_client Client.add_model dimension
    reid_client Client.add_vectors model
    reid_client Client.answer
    reid_client Client.answers
    reid_client Client.create_gallery model
    reid_client Client.crop
    reid_client Client.erase
    reid_client Client.erase_all dry_run
    reid_client Client.identities
    reid_client Client.images
    reid_client Client.label identity
    reid_client Client.labels_csv
    reid_client Client.match
    reid_client Client.match_batch model
    reid_client Client.match_each
    reid_client Client.reject
    reid_client Client.request method path query
    reid_client Client.review limit
    reid_client Client.suggest
    reid_client Client.suggestions
    reid_client Client.timeline identity
    reid_client Client.verify images probes
    reid_client Client.wait job_id
    reid_client Client.withdraw
    reid_client File.read
    reid_client ServiceError status problem
    models.extractors.gog Gog.describe
    models.extractors.gog Gog.prepare
    models.figures draw_figure
    models.learning.auto Auto.fit cameras different
    models.learning.auto Auto.transform cameras
    models.learning.examples Descriptor
    models.learning.mkfsl Mkfsl.fit cameras
    models.learning.mksda Mksda.fit cameras
    models.learning.mkssl Mkssl.distances
    models.learning.mkssl Mkssl.fit cameras
    models.learning.mkssl Mkssl.transform
    models.learning.xqda Xqda.fit cameras
    models.reranking.mrank MRank.scores
"""


@pytest.mark.parametrize(
    "entry", DOCUMENTED_CALLABLES.strip().splitlines(), ids=lambda entry: entry.split()[1]
)
def test_documented_callable_exists(entry):
    module, attribute, *parameters = entry.split()
    signature = inspect.signature(resolve_name(f"{module}:{attribute}"))
    assert signature.parameters.keys() >= set(parameters)


@pytest.mark.parametrize(
    ("module", "class_name", "attribute"),
    [
        ("reid_client", "ServiceError", "status"),
        ("reid_client", "ServiceError", "problem"),
        ("models.extractors.gog", "Gog", "parts"),
    ],
)
def test_documented_attribute_exists(module, class_name, attribute):
    arguments = ["detail"] if class_name == "ServiceError" else []
    assert hasattr(resolve_name(f"{module}:{class_name}")(*arguments), attribute)
