"""The base class of the records that a job stores in the `job_checkpoints` table."""

from typing import ClassVar

from pydantic import BaseModel

# Erasure reads this checkpoint to find the jobs that train on an erased image.
PLAN_CHECKPOINT_NAME = "Plan"


class JobCheckpoint(BaseModel):
    """A record that a later attempt of the job, possibly in a later release, reads back.

    Attributes:
        checkpoint_name: the row's `name` column. It and the field names are stored data, so they
            must not change when the class is renamed.
    """

    checkpoint_name: ClassVar[str]
