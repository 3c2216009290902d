"""Decides whether a score is a match, at the false-match rate that the caller requests."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from pydantic import BaseModel, Field

from app.database.galleries import Gallery
from app.schemas.values import Selector, Value
from app.search.index import Index
from app.search.ranking import Query, SearchHits
from app.services.context import Context
from app.services.matching.calibration import (
    CameraCalibration,
    GalleryCalibrations,
    calibrate_gallery,
)
from app.services.matching.probes import Probe
from app.services.matching.site_scoring import Camera
from models.arrays import Floats, l2_normalize
from models.calibration.thresholds import Calibration, SearchScope
from reid_client.responses import Basis, Decided, Verification


class DecisionOptions(Value):
    false_match_rate: float = Field(
        default=0.01, ge=1e-6, le=0.5, description="The maximum false match rate."
    )


class CalibrationSummary(BaseModel):
    model: str
    basis: Basis | None = Field(description="Null if every decision is `uncalibrated`.")
    reason: str | None = Field(description="The reason why `basis` is null.")
    images: int = Field(description="The number of sampled images or tracks.")
    identities: int = Field(description="The sampled labelled identities with two views.")
    min_false_match_rate: float | None = Field(
        description="The lowest rate that `/match` supports with the number of people sampled."
    )
    cameras: list[str | None] = Field(description="The cameras whose probes get a decision.")
    estimated_cameras: list[str | None] = Field(
        description="The `cameras` calibrated without labels."
    )
    site_statistics: bool = Field(description="Whether scores are site scores, and not cosines.")


def get_calibrations(
    context: Context, gallery: Gallery, *, exact: bool = False
) -> GalleryCalibrations:
    """Return the gallery's cached calibrations. With `exact`, they reflect every change."""
    compute_calibrations = partial(calibrate_gallery, context, gallery)
    calibrations: GalleryCalibrations = context.calibrations.get(
        gallery, compute_calibrations, exact=exact
    )
    return calibrations


def describe_calibration(context: Context, *, gallery: str) -> CalibrationSummary:
    """Summarise the current calibration of the gallery named `gallery`."""
    target_gallery = context.get_gallery(gallery)
    calibrations = get_calibrations(context, target_gallery, exact=True)
    choices = calibrations.choices
    preferred_calibration = choices[0] if choices else None
    bases = {
        camera: calibration.basis
        for calibration in reversed(choices)
        for camera in calibration.cameras
    }
    cameras = sorted(bases, key=lambda camera: camera or "")
    return CalibrationSummary(
        model=target_gallery.model,
        basis=preferred_calibration.basis if preferred_calibration else None,
        reason=None
        if preferred_calibration
        else calibrations.explain_missing_calibration([], per_search=True),
        images=preferred_calibration.fit.images if preferred_calibration else 0,
        identities=preferred_calibration.fit.identities if preferred_calibration else 0,
        min_false_match_rate=min(
            (calibration.get_min_rate(per_search=True) for calibration in choices), default=None
        ),
        cameras=cameras,
        estimated_cameras=[camera for camera in cameras if bases[camera] == "estimate"],
        site_statistics=calibrations.site is not None,
    )


@dataclass(frozen=True)
class ProbeSearch:
    """One search with probes of one person: its query, and the decision about its hits.

    The probes' vectors are averaged, and compared by their mean similarity, because the normalised
    mean of an impostor's vectors scores higher against every image than a single vector does.
    Under site statistics that applies across cameras only, as tracks have their own calibration.

    Attributes:
        vector: the mean of the probes, not normalised, under the site statistics if there are any.
        max_person_count: the number of people that the search can accept, if some are excluded.
    """

    calibrations: GalleryCalibrations
    calibration: CameraCalibration | None
    probes: Sequence[Probe]
    rate: float
    query: Query
    vector: Floats
    max_person_count: int | None = None

    @classmethod
    def from_probes(
        cls,
        calibrations: GalleryCalibrations,
        index: Index,
        probes: Sequence[Probe],
        excluded_ids: Sequence[int],
        rate: float,
    ) -> ProbeSearch:
        calibration = calibrations.select_calibration(_list_cameras(probes), rate, per_search=True)
        mean = np.mean([probe.vector for probe in probes], axis=0)
        if (site := calibrations.site) is None:
            return cls(
                calibrations,
                calibration,
                probes,
                rate,
                Query(l2_normalize(mean), excluded_ids),
                mean,
            )
        vector, excluded_people, person_count = site.pool_probes(probes), None, None
        # Only the calibration of a small site, which is the first choice, counts in people.
        if site.people is not None and calibration is calibrations.choices[0]:
            excluded_people = site.find_concurrent_people(index, probes, vector)
            person_count = (
                None if excluded_people is None else max(int((~excluded_people).sum()), 1)
            )
        rescore_tracks = partial(site.rescore_tracks, index, l2_normalize(vector), excluded_people)
        query = Query(l2_normalize(mean), excluded_ids, rescore_tracks)
        return cls(calibrations, calibration, probes, rate, query, vector, person_count)

    def decide_match(self, hits: SearchHits, selector: Selector, image_count: int) -> Decided:
        """Decide whether the best of `hits` is a match, in a gallery of `image_count` images."""
        calibrations, cameras, rate = self.calibrations, _list_cameras(self.probes), self.rate
        if (calibration := self.calibration) is None:
            reason = calibrations.explain_missing_calibration(cameras, per_search=True)
            return Decided(decision="uncalibrated", false_match_rate=rate, reason=reason)
        scope = calibrations.composition.compute_scope(
            cameras, selector, hits.searched_count, image_count
        )
        if count := self.max_person_count:
            scope = SearchScope(min(scope.own, count), min(scope.other, count))
        norm = max(float(np.linalg.norm(self.vector)), 1e-6)
        frame_count = -(-len(self.probes) // len(cameras))
        threshold = calibration.compute_threshold(rate, scope, self.vector, frame_count) / norm
        best_similarity = max(
            (hit.similarity for hit in (*hits.matches, hits.most_similar) if hit), default=None
        )
        probability = None
        if best_similarity is not None and (
            probability_model := calibrations.select_probability_model(cameras)
        ):
            fit, weight = probability_model.fit, probability_model.weight
            fit = (
                probability_model.track_fit
                if probability_model.track_fit and frame_count > 1
                else fit
            )
            probability = fit.predict_search_probability(
                best_similarity * norm,
                SearchScope(weight * scope.own, weight * scope.other),
                fit.compute_offset(self.vector),
            )
        return Decided(
            decision="match"
            if best_similarity is not None and best_similarity >= threshold
            else "unknown",
            false_match_rate=rate,
            basis=calibration.basis,
            threshold=threshold,
            probability=probability if calibration.basis == "labels" else None,
        )


def _list_cameras(probes: Sequence[Probe]) -> list[Camera]:
    return [*dict.fromkeys(probe.camera for probe in probes)]


def _decide_pair(
    calibrations: GalleryCalibrations, cameras: Sequence[Camera], vectors: Floats, rate: float
) -> Decided:
    if (calibration := calibrations.select_calibration(cameras, rate, per_search=False)) is None:
        reason = calibrations.explain_missing_calibration(cameras, per_search=False)
        return Decided(decision="uncalibrated", false_match_rate=rate, reason=reason)
    score, same_camera = float(vectors[0] @ vectors[1]), cameras[0] == cameras[1]
    scope = SearchScope(same_camera, not same_camera)

    def compute_mean_offset(fit: Calibration) -> float:
        return float(np.mean([fit.compute_offset(vector) for vector in vectors]))

    threshold = calibration.fit.compute_threshold(rate, scope, compute_mean_offset(calibration.fit))
    probability = None
    if calibration.basis == "labels" and (
        probability_model := calibrations.select_probability_model(cameras)
    ):
        probability = probability_model.fit.predict_pair_probability(
            score, compute_mean_offset(probability_model.fit)
        )
    return Decided(
        decision="match" if score >= threshold else "unknown",
        false_match_rate=rate,
        basis=calibration.basis,
        threshold=threshold,
        probability=probability,
    )


def verify_probes(
    context: Context, gallery: Gallery, pair: Sequence[Probe], rate: float
) -> Verification:
    """Decide whether the two images of `pair` show one person, at `rate` false matches per pair."""
    calibrations, cameras = get_calibrations(context, gallery), [probe.camera for probe in pair]
    vectors = np.array([probe.vector for probe in pair])
    cosine = min(float(vectors[0] @ vectors[1]), 1)
    if calibrations.site:
        vectors = calibrations.site.transform(vectors, cameras)
    model = context.registry.get_model(gallery.model)
    return Verification(
        **dict(_decide_pair(calibrations, cameras, vectors, rate)),
        model=model.name,
        score=min(float(vectors[0] @ vectors[1]), 1),
        cosine=cosine,
        warnings=[warning for probe in pair for warning in probe.list_warnings(model, gallery)],
    )
