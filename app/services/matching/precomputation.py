"""Calibrates galleries before a search needs them: at startup, after writes and in a switch."""

import time
from contextlib import suppress
from functools import partial

from app.database.galleries import Gallery
from app.errors import NotFoundError
from app.search.sync.revisions import RevisionReader
from app.services.context import Context
from app.services.matching.calibration import calibrate_gallery

_MAX_GALLERY_COUNT = 8
# Continuous writes postpone a check by this long, so that calibration does not slow a bulk upload.
_CHECK_INTERVAL_SECONDS = 60


def precompute_calibrations(context: Context, gallery: Gallery) -> None:
    context.calibrations.precompute(gallery, partial(calibrate_gallery, context, gallery))


class CalibrationPrecomputer:
    """Keeps the most recently written galleries calibrated. Searches refresh the others.

    Attributes:
        gallery_ids: those galleries, newest first. At startup, those with the most writes.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._revision_reader = RevisionReader(context.database)
        self._revisions: dict[int, int] = {}
        self._changed_ids: list[int] = []
        self._deadlines: dict[int, float] = {}
        self.gallery_ids: list[int] = []

    def _poll_changed_ids(self) -> list[int]:
        """Return the galleries written since the previous call, by descending revision."""
        previous = self._revisions
        self._revisions = revisions = {
            key[0]: revision for key, revision in self._revision_reader.read_revisions().items()
        }
        changes = revisions.items() - previous.items()
        return sorted(dict(changes), key=revisions.__getitem__, reverse=True)

    def precompute_changed(self) -> None:
        """Check each gallery whose writes have just paused, or whose deadline has passed."""
        previous_ids, now = self._changed_ids, time.monotonic()
        self._changed_ids = changed_ids = self._poll_changed_ids()
        self.gallery_ids = [*dict.fromkeys(changed_ids + self.gallery_ids)][:_MAX_GALLERY_COUNT]
        self._deadlines = {
            gallery_id: self._deadlines.get(gallery_id, now + _CHECK_INTERVAL_SECONDS)
            for gallery_id in self.gallery_ids
        }
        for gallery_id, deadline in self._deadlines.items():
            has_paused = gallery_id in previous_ids and gallery_id not in changed_ids
            if (has_paused or deadline <= now) and not self._context.index_synchronizer.is_full():
                self._deadlines[gallery_id] = now + _CHECK_INTERVAL_SECONDS
                with suppress(NotFoundError):
                    gallery = self._context.get_gallery_by_id(gallery_id)
                    precompute_calibrations(self._context, gallery)
