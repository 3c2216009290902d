"""Finds the videos of an import source, and reads their cameras and start times."""

import re
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path, PurePosixPath

from app.errors import InvalidError, RequestError
from app.importing.entries import ImportEntry
from app.importing.file_collections import DirectoryFiles, is_image_name
from app.importing.options import ImportOptions
from app.importing.path_labels import label_entries
from app.importing.timestamps import TimestampParser, get_timezone
from app.settings import Settings
from app.video.files import VideoFile

_VIDEO_SUFFIX = re.compile(
    r"\.(mp4|m4v|mov|3gp|mkv|webm|avi|m?ts|m2ts|mpe?g|flv|wmv|asf|dav)$", re.I
)
# Such as 20300517_093000 or 2030-05-17 09.30.00, which recorders and phones put in file names.
_NAME_TIME = re.compile(
    r"(?<!\d)(20\d\d)[-_./]?(\d\d)[-_./]?(\d\d)"
    r"[-_T /]?(\d\d)[-_.:]?(\d\d)[-_.:]?(\d\d)(?:\d{3})?(?!\d)"
)
_SUPPORTED_OPTIONS = {"camera", "layout", "pattern", "timezone", "date_order", "start"}


@dataclass(frozen=True)
class VideoEntry:
    """A video to import. `time_source` tells the user where `captured_at` comes from."""

    name: str
    path: Path
    camera: str | None = None
    captured_at: datetime | None = None
    time_source: str | None = None
    error: str | None = None


def find_videos(source: Path, *, is_forced: bool) -> tuple[dict[str, Path], bool]:
    """Return the videos of `source` by name, and whether to import them and not its images."""
    if not source.is_dir():
        is_video = is_forced or bool(_VIDEO_SUFFIX.search(source.name))
        return {source.name: source} if is_video else {}, is_video
    names = DirectoryFiles(source).names
    paths = {name: source / name for name in names if _VIDEO_SUFFIX.search(name)}
    return paths, is_forced or (bool(paths) and not any(map(is_image_name, names)))


def _read_camera(name: str, options: ImportOptions) -> str:
    """Without options, return the name up to its timestamp, which one camera's files share."""
    if options.layout != "auto" or options.pattern:
        [entry] = label_entries([ImportEntry(name, bytes)], options.layout, options.pattern).entries
        if entry.error:
            raise InvalidError(entry.error)
        if camera := entry.fields.get("camera"):
            return str(camera)
    stem = str(PurePosixPath(name).with_suffix("")).encode(errors="replace").decode()
    return options.camera or _NAME_TIME.split(stem)[0].strip("-_./ ") or "camera"


def _read_start_time(
    name: str, path: Path, video: VideoFile, options: ImportOptions
) -> tuple[datetime, str]:
    zone = get_timezone(options.timezone)
    if options.start:
        return TimestampParser(zone, options.date_order).parse_timestamp(options.start), "--start"
    if (match := _NAME_TIME.search(name)) and (zone or not video.created_at):
        with suppress(ValueError):
            time = datetime.strptime("".join(match.groups()), "%Y%m%d%H%M%S").replace(tzinfo=zone)
            return time.astimezone(zone), "its name" if zone else "its name, in the local time zone"
    if video.created_at:
        return video.created_at, "its creation time"
    end_time = datetime.fromtimestamp(path.stat().st_mtime, UTC)
    return end_time - timedelta(seconds=video.duration or 0), "its modification time"


def _describe_video(
    name: str, path: Path, options: ImportOptions, settings: Settings
) -> VideoEntry:
    try:
        if not path.is_file():
            raise InvalidError("it is not a regular file")
        with closing(VideoFile(path, settings)) as video:
            start = _read_start_time(name, path, video, options)
        return VideoEntry(name, path, _read_camera(name, options), *start)
    except (RequestError, OSError) as error:
        return VideoEntry(name, path, error=str(error))


def describe_videos(
    paths: dict[str, Path], options: ImportOptions, settings: Settings
) -> list[VideoEntry]:
    if unsupported_names := sorted(options.model_fields_set - _SUPPORTED_OPTIONS):
        raise InvalidError(f"--{unsupported_names[0].replace('_', '-')} does not apply to videos")
    if not paths:
        raise InvalidError("the source holds no videos to import")
    get_timezone(options.timezone)
    return [_describe_video(name, path, options, settings) for name, path in paths.items()]
