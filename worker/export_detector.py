"""Exports a Transformers detector to ONNX for serving.

Run as `python -P -m worker.export_detector OUTPUT_DIRECTORY NAME CHECKPOINT_DIRECTORY`. On failure
it writes the error message to `error.txt`.
"""

import sys
from pathlib import Path

from transformers.utils import logging

from app.registry.model_files import ERROR_FILE
from models.detection.transformer_export import export_detector
from models.errors import ModelError


def main() -> None:
    output_directory, name, checkpoint_directory = sys.argv[1:]
    # Missing weights, which matter, raise `ModelError`.
    logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        export_detector(name, Path(checkpoint_directory), Path(output_directory))
    except ModelError as error:
        Path(output_directory, ERROR_FILE).write_text(str(error), encoding="utf-8")
        sys.exit(1)


if __name__ == "__main__":
    main()
