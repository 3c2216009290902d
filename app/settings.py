"""The `REID_*` environment variables."""

from pathlib import Path
from typing import Literal
from urllib.parse import parse_qsl

from platformdirs import user_data_path
from pydantic import Field, PositiveInt, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from models.extractors.preprocessing import Precision

MEGABYTE = 1024 * 1024
_CERTIFICATE_MODES = ("required", "optional", "none", "CERT_REQUIRED", "CERT_OPTIONAL", "CERT_NONE")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="REID_", env_ignore_empty=True, frozen=True)

    data_dir: Path = Field(default_factory=lambda: user_data_path("reid"))
    database_url: str | None = None
    broker_url: str | None = None
    storage_url: str | None = None
    model: str | None = None
    detector: str | None = None
    device: Literal["auto", "cpu"] = "auto"
    precision: Precision = "auto"
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    local_worker: bool = True
    job_lease_seconds: float = Field(default=15, ge=1, le=3600)
    job_niceness: int = Field(default=10, ge=0, le=19)  # Searches have CPU priority.
    log_format: Literal["auto", "json", "text", "plain"] = "auto"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    shutdown_seconds: int = Field(default=20, ge=0, le=3600)
    audit_days: float | None = Field(default=None, gt=0, le=36500)

    max_index_bytes: PositiveInt = 4096 * MEGABYTE
    max_requests_in_flight: PositiveInt = 128
    max_bytes_in_flight: PositiveInt = 1024 * MEGABYTE
    overload_wait_seconds: float = Field(default=5, ge=0, le=3600)
    body_seconds: float = Field(default=600, gt=0, le=86400)
    body_pause_seconds: float = Field(default=30, gt=0, le=86400)

    max_image_bytes: PositiveInt = 32 * MEGABYTE
    max_image_pixels: PositiveInt = 64_000_000
    max_request_files: PositiveInt = 1000
    max_request_bytes: PositiveInt = 512 * MEGABYTE
    max_video_bytes: PositiveInt = 16 * 1024 * MEGABYTE
    max_video_seconds: PositiveInt = 25 * 3600
    max_video_pixels: PositiveInt = 7680 * 4320
    max_metadata_bytes: PositiveInt = 16 * 1024
    max_k: PositiveInt = 1000
    max_request_vectors: PositiveInt = 10_000
    max_vector_request_bytes: PositiveInt = 64 * MEGABYTE
    max_batch_queries: PositiveInt = 1000
    max_batch_matches: PositiveInt = 100_000

    @field_validator("data_dir")
    @classmethod
    def _make_absolute(cls, path: Path) -> Path:
        return path.expanduser().absolute()

    @field_validator("log_format", "log_level", mode="before")
    @classmethod
    def _convert_to_lowercase(cls, name: str) -> str:
        return name.lower()

    @field_validator("broker_url")
    @classmethod
    def _validate_broker_url(cls, url: str | None) -> str | None:
        """Require a Redis URL. Celery would parse any other value as a RabbitMQ host name."""
        if url and not url.startswith(("redis://", "rediss://", "redis+socket://")):
            raise ValueError("specify a Redis URL, such as redis://localhost:6379/0")
        # kombu would not verify certificates after a failover to a second URL.
        if url and ";" in url:
            raise ValueError("specify one Redis URL, and write a semicolon in it as %3B")
        for name, value in parse_qsl((url or "").partition("?")[2]):
            if name == "ssl_cert_reqs" and value not in _CERTIFICATE_MODES:
                raise ValueError(f"ssl_cert_reqs must be one of {', '.join(_CERTIFICATE_MODES)}")
        return url

    @property
    def model_store(self) -> Path:
        return self.data_dir / "models"

    @property
    def job_store(self) -> Path:
        return self.data_dir / "jobs"

    @property
    def video_store(self) -> Path:
        return self.data_dir / "videos"

    def to_environment(self) -> dict[str, str]:
        """Return the environment variables that pass these settings to a child process."""
        values = self.model_dump(mode="json").items()
        return {
            f"REID_{name.upper()}": "" if value is None else str(value) for name, value in values
        }
