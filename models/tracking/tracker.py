"""An online multi-person tracker on motion and appearance.

Each frame's detections are assigned to tracks by likelihood: confident detections first, then weak
ones, as in ByteTrack (Zhang et al. 2022). A track whose appearance changes is cut. A new track is
tentative until it has a few detections, and then continues a lost track that it resembles, if any.
So two tracks that exchange people are cut and rejoined correctly.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from scipy.optimize import linear_sum_assignment

from models.arrays import Doubles, Floats, l2_normalize
from models.detection.base import Size, compute_areas, compute_intersections
from models.tracking.motion import MotionState
from models.tracking.observations import (
    ASPECT_RATIO,
    MAX_CLEAN_OCCLUSION,
    Observation,
    prune_candidates,
    select_crops,
)

# Costs are negative log-likelihood ratios against the detection being another person.
_MAX_COST = 3.5
_MAX_WEAK_COST = 1.0
_MAX_REJOIN_COST = 3.0
_APPEARANCE_WEIGHT = 3.0
_MAX_APPEARANCE_EVIDENCE = 1.2
# The distance that is as likely between two people as within one, relative to the camera's
# typical distance within a track.
_NEUTRAL_DISTANCE_FACTOR = 4.0
_NEUTRAL_DISTANCE_RANGE = (0.03, 0.2)
_TYPICAL_DISTANCE_GAIN = 0.005
_TEMPLATE_GAIN = 0.2
_CUT_OBSERVATION_COUNT = 3
_CUT_EVIDENCE = 0.2
# A track is confirmed by this many clean detections, or by fewer that cover this time.
_CONFIRMATION_COUNT = 4
_CONFIRMATION_SECONDS = 1.1
_OCCLUDED_WEIGHT = 0.4
# Posts and signs are detected with little confidence, and never move this many heights.
_MIN_DISPLACEMENT = 0.3
_MIN_STATIC_CONFIDENCE = 0.4
_MAX_TENTATIVE_OBSERVATIONS = 32
# A track is matched frame by frame for the first period, and can be rejoined for the second.
_MAX_MISSED_SECONDS = 1.5
_MAX_LOST_SECONDS = 10.0
# A person who has left the frame may not be the one who enters there next.
_MAX_EXITED_SECONDS = 1.0
_MAX_EXTRAPOLATION_SECONDS = 1.0
_HEIGHT_TOLERANCE = 0.15
# A smaller crop has too little detail to be identified.
_MIN_CROP_HEIGHT = 40
# A crop's minimum quality, relative to its track's best and to the camera's typical one.
_MIN_TRACK_QUALITY = 0.6
_MIN_CAMERA_QUALITY = 0.3
_TYPICAL_QUALITY_GAIN = 0.02
# A track that has had no clean crop for this long gets occluded ones.
_FALLBACK_SECONDS = 2.0
_FALLBACK_CROP_COUNT = 2
# Shorter than the gap after which the service starts a new track under the same name.
_MAX_SECONDS_PER_CROP = 240


class Track(BaseModel):
    """A track's state. Its JSON form omits the observations, so save it after a flush.

    Attributes:
        number: None while the track is tentative.
        template: the running mean of its descriptors.
        support: its confident detections, of which occluded ones count less.
        observations: those since the last flush.
        outliers: the trailing clean observations that do not resemble `template`.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    number: int | None = None
    start_seconds: float
    start_box: list[float]
    motion: MotionState
    template: list[float]
    support: float = 0
    mean_confidence: float
    clean_count: int = 0
    crop_count: int = 0
    last_crop_seconds: float = 0
    best_quality: float = 0
    observations: list[Observation] = Field(default=[], exclude=True)
    outliers: list[Observation] = Field(default=[], exclude=True)
    motion_before_outliers: MotionState | None = Field(default=None, exclude=True)

    @property
    def end_seconds(self) -> float:
        return self.motion.seconds

    @property
    def is_static_object(self) -> bool:
        initial_state = MotionState.from_box(np.array(self.start_box), self.start_seconds)
        displacement = math.dist(initial_state.centre, self.motion.centre) / initial_state.height
        return displacement < _MIN_DISPLACEMENT and self.mean_confidence < _MIN_STATIC_CONFIDENCE

    def discard_outliers(self) -> None:
        for outlier in self.outliers:
            outlier.pixels = None
        self.outliers = []

    def update_template(self, descriptor: Floats) -> None:
        self.clean_count += 1
        gain = max(1 / self.clean_count, _TEMPLATE_GAIN)
        mean = (1 - gain) * np.array(self.template) + gain * descriptor
        self.template = l2_normalize(mean).tolist()


class TrackerState(BaseModel):
    tracks: list[Track] = []
    track_count: int = 0
    typical_distance: float = 0.03
    typical_quality: float = 0.05
    seconds: float = 0


@dataclass(frozen=True)
class TrackUpdate:
    """A track's new observations and crops since the previous flush.

    Attributes:
        number: counts from 1.
        observations: all its new detections.
        crops: those to store, which have pixels.
        crop_count: the crops of this and all earlier updates.
    """

    number: int
    start_seconds: float
    end_seconds: float
    observations: list[Observation]
    crops: list[Observation]
    crop_count: int


def _get_crop_budget(seconds: float) -> int:
    """Return the crops for a track of this length: 4 at 1 s, 7 at 10 s and 20 at an hour."""
    return round(2 + 1.5 * math.log2(1 + seconds))


class Tracker:
    def __init__(self, state: TrackerState | None = None) -> None:
        self.state = state or TrackerState()
        self._frame_size = (0, 0)

    def reload_state(self) -> TrackerState:
        """Reduce the state to its JSON form, so that a run continues as a resumed one would."""
        self.state = TrackerState.model_validate_json(self.state.model_dump_json())
        return self.state

    def _compute_appearance_costs(self, track: Track, descriptors: Floats) -> Doubles:
        """Return the log ratio of each distance to the neutral one. Negative means similar."""
        neutral_distance = np.clip(
            _NEUTRAL_DISTANCE_FACTOR * self.state.typical_distance, *_NEUTRAL_DISTANCE_RANGE
        )
        distances = np.maximum(1 - descriptors @ np.array(track.template), 1e-6)
        limit = _MAX_APPEARANCE_EVIDENCE
        return np.asarray(np.log(distances / neutral_distance).clip(-limit, limit))

    def _assign_observations(
        self, tracks: list[Track], observations: list[Observation], max_cost: float
    ) -> list[tuple[Track, Observation]]:
        """Return the most likely pairs, and remove their members from both lists."""
        if not tracks or not observations:
            return []
        boxes = np.stack([item.box for item in observations])
        descriptors = np.stack([item.descriptor for item in observations])
        weights = _APPEARANCE_WEIGHT * (1 - np.array([item.occlusion for item in observations]))
        costs = np.stack(
            [
                track.motion.compute_costs(boxes, self.state.seconds)
                + weights * self._compute_appearance_costs(track, descriptors)
                + (track.number is None)
                for track in tracks
            ]
        )
        pairs = [
            (tracks[row], observations[column])
            for row, column in zip(*linear_sum_assignment(costs.clip(max=max_cost)), strict=True)
            if costs[row, column] < max_cost
        ]
        tracks[:] = [track for track in tracks if all(track is not pair[0] for pair in pairs)]
        for _, observation in pairs:
            observations.remove(observation)
        return pairs

    def _start_track(self, observations: Sequence[Observation]) -> None:
        first_observation = observations[0]
        if first_observation.box[3] - first_observation.box[1] < _MIN_CROP_HEIGHT:
            first_observation.pixels = None
        track = Track(
            start_seconds=first_observation.seconds,
            start_box=first_observation.box.tolist(),
            support=1 if first_observation.is_clean else _OCCLUDED_WEIGHT,
            mean_confidence=first_observation.confidence,
            motion=MotionState.from_box(first_observation.box, first_observation.seconds),
            template=first_observation.descriptor.tolist(),
            clean_count=first_observation.is_clean,
            observations=[first_observation],
        )
        self.state.tracks.append(track)
        for observation in observations[1:]:
            self._extend_track(track, observation)

    def _extend_track(self, track: Track, observation: Observation) -> None:
        previous_motion = track.motion
        noise_factor = 1 if observation.is_clean else 2
        track.motion = track.motion.apply_box(observation.box, observation.seconds, noise_factor)
        track.support += 1 if observation.is_clean else _OCCLUDED_WEIGHT
        track.mean_confidence += _TEMPLATE_GAIN * (observation.confidence - track.mean_confidence)
        evidence = self._compute_appearance_costs(track, observation.descriptor[None])[0]
        # A box with an unusual height or colours covers part of the person, or a second one.
        height_error = math.log((observation.box[3] - observation.box[1]) / previous_motion.height)
        observation.quality *= math.exp(
            -((height_error / _HEIGHT_TOLERANCE) ** 2) / 2 - max(evidence + _CUT_EVIDENCE * 2, 0)
        )
        if min(track.motion.height, observation.box[3] - observation.box[1]) < _MIN_CROP_HEIGHT:
            observation.pixels = None
        track.observations.append(observation)
        prune_candidates(track.observations)
        if not observation.is_clean:
            return
        is_established = track.clean_count >= _CUT_OBSERVATION_COUNT
        if is_established and evidence > _CUT_EVIDENCE:
            if not track.outliers:
                track.motion_before_outliers = previous_motion
            track.outliers.append(observation)
            if len(track.outliers) == _CUT_OBSERVATION_COUNT:
                self._split_track(track)
            return
        if is_established:  # A stochastic approximation of the median.
            distance = 1 - observation.descriptor @ np.array(track.template)
            direction = 1 if distance > self.state.typical_distance else -1
            self.state.typical_distance *= 1 + direction * _TYPICAL_DISTANCE_GAIN
            quality_change = observation.quality - self.state.typical_quality
            self.state.typical_quality += _TYPICAL_QUALITY_GAIN * quality_change
        track.discard_outliers()
        track.update_template(observation.descriptor)

    def _split_track(self, track: Track) -> None:
        """Move the observations from the first outlier on to a new track."""
        assert track.motion_before_outliers
        index = track.observations.index(track.outliers[0])
        track.observations, moved_observations = (
            track.observations[:index],
            track.observations[index:],
        )
        track.motion, track.outliers = track.motion_before_outliers, []
        self._start_track(moved_observations)

    def _has_exited(self, track: Track) -> bool:
        """Return whether the track was moving out of the frame when it was lost."""
        centre = track.motion.predict_centre(track.end_seconds + _MAX_EXTRAPOLATION_SECONDS)
        return bool((centre < 0).any() or (centre > self._frame_size).any())

    def _is_expired(self, track: Track, seconds: float) -> bool:
        timeout = _MAX_EXITED_SECONDS if self._has_exited(track) else _MAX_LOST_SECONDS
        return seconds - track.end_seconds > timeout

    def _compute_rejoin_cost(self, lost_track: Track, track: Track) -> float:
        gap = track.start_seconds - lost_track.end_seconds
        if (
            lost_track.number is None
            or gap <= 0
            or self._is_expired(lost_track, track.start_seconds)
        ):
            return math.inf
        evidence = self._compute_appearance_costs(
            lost_track, np.array([track.template], np.float32)
        )[0]
        if evidence > 0:
            return math.inf
        # Over a long gap, people turn and stop, so the constant-velocity prediction is limited.
        seconds = lost_track.end_seconds + min(gap, 2 * _MAX_EXTRAPOLATION_SECONDS)
        motion_cost = lost_track.motion.compute_costs(np.array([track.start_box]), seconds)[0]
        return float(motion_cost + _APPEARANCE_WEIGHT * evidence)

    def _confirm_track(self, track: Track) -> None:
        tracks = self.state.tracks
        costs = [self._compute_rejoin_cost(lost_track, track) for lost_track in tracks]
        if min(costs) < _MAX_REJOIN_COST:
            lost_track = tracks[int(np.argmin(costs))]
            lost_track.discard_outliers()
            lost_track.observations += track.observations
            lost_track.motion = track.motion
            for observation in track.observations:
                if observation.is_clean:
                    lost_track.update_template(observation.descriptor)
            tracks[:] = [other_track for other_track in tracks if other_track is not track]
        else:
            self.state.track_count += 1
            track.number = self.state.track_count

    def _mark_occlusions(
        self, pairs: Sequence[tuple[Track, Observation]], undetected_tracks: Sequence[Track]
    ) -> None:
        """Mark the boxes that cover a second person, who has no confident box of their own."""
        seconds = self.state.seconds
        boxes = [track.motion.predict_box(seconds, ASPECT_RATIO) for track in undetected_tracks]
        for track, observation in pairs if boxes else ():
            overlaps = compute_intersections(observation.box[None], np.stack(boxes))[0]
            is_other = np.array([other_track is not track for other_track in undetected_tracks])
            occlusion = float((overlaps * is_other).max() / compute_areas(observation.box))
            if occlusion > max(observation.occlusion, MAX_CLEAN_OCCLUSION):
                observation.quality *= math.exp(-4 * (occlusion - observation.occlusion))
                observation.is_clean = False

    def add_frame(
        self, seconds: float, frame_size: Size, observations: Sequence[Observation]
    ) -> None:
        state, self._frame_size = self.state, frame_size
        interval, state.seconds = max(seconds - state.seconds, 1e-3), seconds
        active_tracks = [
            track
            for track in state.tracks
            if seconds - track.end_seconds <= max(_MAX_MISSED_SECONDS, interval)
            and not self._is_expired(track, seconds)
        ]
        confident_observations = [item for item in observations if item.is_confident]
        pairs = self._assign_observations(active_tracks, confident_observations, _MAX_COST)
        confirmed_tracks = [track for track in active_tracks if track.number is not None]
        self._mark_occlusions(pairs, confirmed_tracks)
        weak_observations = [item for item in observations if not item.is_confident]
        pairs += self._assign_observations(confirmed_tracks, weak_observations, _MAX_WEAK_COST)
        for track, observation in pairs:
            self._extend_track(track, observation)
        for observation in confident_observations:
            self._start_track([observation])
        min_support = min(_CONFIRMATION_COUNT, _CONFIRMATION_SECONDS / interval)
        for track in list(state.tracks):
            if track.number is None and track.support >= min_support and not track.is_static_object:
                self._confirm_track(track)

    def _select_crops(self, track: Track, observations: Sequence[Observation]) -> list[Observation]:
        duration = track.end_seconds - track.start_seconds
        candidates = [item for item in observations if item.pixels is not None]
        best_quality = max((item.quality for item in candidates), default=0)
        if track.end_seconds - track.last_crop_seconds > _MAX_SECONDS_PER_CROP and track.crop_count:
            return select_crops(candidates, 1)
        track.best_quality = max(track.best_quality, best_quality)
        min_quality = max(
            _MIN_TRACK_QUALITY * track.best_quality,
            _MIN_CAMERA_QUALITY * self.state.typical_quality,
        )
        eligible_candidates = [
            item for item in candidates if item.is_clean and item.quality >= min_quality
        ]
        if not eligible_candidates and not track.crop_count and duration > _FALLBACK_SECONDS:
            return select_crops(candidates, _FALLBACK_CROP_COUNT)
        return select_crops(eligible_candidates, _get_crop_budget(duration) - track.crop_count)

    def _build_update(self, track: Track, has_ended: bool) -> TrackUpdate | None:
        if track.number is None:
            del track.observations[:-_MAX_TENTATIVE_OBSERVATIONS]
            track.discard_outliers()
            return None
        if has_ended:
            track.discard_outliers()
        # Observations from the first outlier on may yet be cut from this track.
        observation_count = track.observations.index(track.outliers[0]) if track.outliers else None
        if not (observations := track.observations[:observation_count]):
            return None
        del track.observations[:observation_count]
        end_seconds = observations[-1].seconds
        crops = self._select_crops(track, observations)
        if crops:
            track.crop_count += len(crops)
            track.last_crop_seconds = crops[-1].seconds
        return TrackUpdate(
            track.number, track.start_seconds, end_seconds, observations, crops, track.crop_count
        )

    def flush_tracks(self, *, is_final: bool = False) -> list[TrackUpdate]:
        """Return the updates of the confirmed tracks, and drop the tracks that have ended."""
        seconds, tracks = self.state.seconds, self.state.tracks
        updates = [
            self._build_update(track, is_final or seconds - track.end_seconds > _MAX_MISSED_SECONDS)
            for track in tracks
        ]
        # An expired track can still be rejoined by one that began in time, and is tentative.
        earliest_start = seconds - 2 * _CONFIRMATION_SECONDS
        tracks[:] = [track for track in tracks if not self._is_expired(track, earliest_start)]
        return [update for update in updates if update]
