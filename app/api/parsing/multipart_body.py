"""Parses a streamed multipart body, buffering no more than the size limits allow."""

import threading
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import IO

from fastapi import Request
from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header

from app.errors import InvalidError, TooLargeError
from app.schemas.values import MAX_TEXT_LENGTH
from app.settings import MEGABYTE, Settings

FILES = "files"


@dataclass
class FilePart:
    filename: str
    start: int
    size: int = 0


@dataclass(frozen=True)
class FileField:
    """The form field that has the files, their destination, and the size limit of each."""

    name: str
    spool: IO[bytes]
    max_bytes: int


class MultipartBody:
    """Concatenates the files in one spooled temporary file, or as `file_field` specifies.

    An oversized part is truncated to its limit plus one byte, so that the caller can detect it.
    With `single_values`, a repeated field or file is an error.
    """

    def __init__(
        self,
        settings: Settings,
        field_names: Collection[str],
        *,
        single_values: bool = False,
        file_field: FileField | None = None,
    ) -> None:
        self.files: list[FilePart] = []
        self.fields: dict[str, list[bytearray]] = defaultdict(list)
        self.field_limit = max(settings.max_metadata_bytes, 4 * MAX_TEXT_LENGTH)
        self._settings = settings
        self._field_names = field_names
        self._single_values = single_values
        self._file_field = file_field or FileField(
            FILES,
            SpooledTemporaryFile(16 * MEGABYTE, dir=str(settings.data_dir)),  # noqa: SIM115
            settings.max_image_bytes,
        )
        self._spool = self._file_field.spool
        self._spool_lock = threading.Lock()

    async def parse_request(self, request: Request) -> None:
        media_type, options = parse_options_header(request.headers.get("content-type", ""))
        if media_type != "multipart/form-data" or not options.get("boundary"):
            raise InvalidError(
                f"send multipart/form-data, with each file as `{self._file_field.name}`"
            )
        current_part: FilePart | bytearray = bytearray()
        try:
            # Latin-1 passes any bytes through, so that no file's name can fail the whole request.
            with PushMultipartParser(options["boundary"], header_charset="latin-1") as parser:
                async for chunk in request.stream():
                    for event in parser.parse(chunk) if chunk and not parser.closed else ():
                        if isinstance(event, MultipartSegment):
                            current_part = self._start_part(event)
                        elif event:
                            self._append_to_part(current_part, event)
        except MultipartError as error:
            raise InvalidError(f"the multipart body is malformed: {error}") from error

    def _start_part(self, segment: MultipartSegment) -> FilePart | bytearray:
        name, files_name = segment.name, self._file_field.name
        max_files = self._settings.max_request_files
        if self._single_values and (self.files if name == files_name else name in self.fields):
            raise InvalidError(f"{name}: takes one value, and is given more than once")
        if name == files_name:
            if len(self.files) == max_files:
                raise TooLargeError(f"the request is over the limit of {max_files} files")
            filename = (segment.filename or "").encode("latin-1").decode(errors="replace")
            self.files.append(FilePart(filename.replace("\0", ""), self._spool.tell()))
            return self.files[-1]
        if name is None or name not in self._field_names:
            valid_names = ", ".join([files_name, *self._field_names])
            raise InvalidError(f"this call has no form field {name!r}; it takes {valid_names}")
        if len(self.fields[name]) == max_files:
            raise TooLargeError(f"{name} is given for more than the limit of {max_files} files")
        self.fields[name].append(bytearray())
        return self.fields[name][-1]

    def _append_to_part(self, part: FilePart | bytearray, data: bytes | bytearray) -> None:
        if isinstance(part, FilePart):
            part.size += self._spool.write(data[: self._file_field.max_bytes + 1 - part.size])
        else:
            part += data[: self.field_limit + 1 - len(part)]

    def read_file(self, part: FilePart) -> bytes:
        with self._spool_lock:
            self._spool.seek(part.start)
            return self._spool.read(part.size)

    def close(self) -> None:
        with self._spool_lock:
            self._spool.close()
