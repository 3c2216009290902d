"""Waiting for jobs."""

from typing import Any

from reid_client.base import BaseClient
from reid_client.errors import ServiceError
from reid_client.operations import operation

_POLL_INTERVAL_SECONDS = 0.2


class JobMethods(BaseClient):
    @operation
    async def wait(self, job_id: int) -> dict[str, Any]:
        """Wait for a job's result. Raise `ServiceError` if it fails or is cancelled."""
        while not (job := (await self._request("GET", f"/jobs/{job_id:d}")).json())["finished_at"]:
            await self._sleep(_POLL_INTERVAL_SECONDS)
        if job["status"] != "succeeded":
            raise ServiceError(job["error"] or f"job {job_id} was cancelled", 409, job)
        return dict(job["result"])
