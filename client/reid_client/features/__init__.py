"""The clients' methods. Each feature is a module, and a base class of `Features`."""

from reid_client.features.gallery import GalleryMethods
from reid_client.features.jobs import JobMethods
from reid_client.features.linking import LinkingMethods
from reid_client.features.matching import MatchingMethods
from reid_client.features.people import PeopleMethods
from reid_client.features.review import ReviewMethods
from reid_client.features.transitions import TransitionMethods
from reid_client.features.vectors import VectorMethods
from reid_client.features.videos import VideoMethods


class Features(
    GalleryMethods,
    JobMethods,
    LinkingMethods,
    MatchingMethods,
    PeopleMethods,
    ReviewMethods,
    TransitionMethods,
    VectorMethods,
    VideoMethods,
):
    """Every method of `Client` and `AsyncClient`."""
