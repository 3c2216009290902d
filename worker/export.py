"""Downloads a network and exports it to ONNX for serving.

Run as `python -P -m worker.export DIRECTORY` with a `Source` as JSON on standard input. It writes
`spec.json` to the directory, or `error.txt` with the error message.
"""

import sys
from pathlib import Path

from pydantic import ValidationError
lazy import onnx
lazy from safetensors.torch import save_model
lazy from torch import nn

from app.registry.model_files import ERROR_FILE, SPEC_FILE
from models.errors import ModelError
from models.extractors.hub_files import download_hub_file
from models.extractors.preprocessing import Preprocessing
from models.extractors.sources import Source
from models.extractors.spec import NETWORK_FILE, WEIGHTS_FILE, NetworkSpec
lazy from models.extractors.input_range import check_graph_normalization
lazy from models.networks.checkpoints import read_checkpoint
lazy from models.networks.export import export_network
lazy from models.networks.timm_backbone import download_backbone, load_backbone
lazy from models.networks.torchreid_format import PREPROCESSING, load_osnet

_MAX_NORMALIZATION_VALUE = 2


def _resolve_preprocessing(
    source: Source, default_preprocessing: Preprocessing | None = None
) -> Preprocessing:
    try:
        preprocessing = Preprocessing(
            **(default_preprocessing.model_dump() if default_preprocessing else {})
            | source.preprocessing
        )
    except ValidationError as error:
        details = "; ".join(f"{detail['loc'][0]}: {detail['msg']}" for detail in error.errors())
        raise ModelError(
            f"specify its preprocessing with `reid models add --size --mean --std` ({details})"
        ) from error
    if max(*map(abs, preprocessing.mean), *preprocessing.std) > _MAX_NORMALIZATION_VALUE:
        mean, std = (
            ",".join(
                f"{value / 255 if max(map(abs, values)) >= 1 else value:.6g}" for value in values
            )
            for values in (preprocessing.mean, preprocessing.std)
        )
        raise ModelError(
            "--mean and --std are on a scale of 0 to 1, but these values are from 0 to 255; "
            f"specify --mean {mean} --std {std}"
        )
    return preprocessing


def _copy_onnx(source: Source, file: Path, directory: Path) -> tuple[str, Preprocessing]:
    preprocessing = _resolve_preprocessing(source)
    try:
        model = onnx.load(file, "protobuf")
        onnx.save(model, directory / NETWORK_FILE)
    except Exception as error:
        raise ModelError(f"cannot read {file.name} as ONNX: {error}") from error
    check_graph_normalization(model.graph, preprocessing)
    return "onnx", preprocessing


def _load_timm_backbone(source: Source, file: Path | None) -> tuple[nn.Module, Preprocessing]:
    overrides = source.preprocessing
    size = (
        (overrides["height"], overrides["width"])
        if {"height", "width"} <= overrides.keys()
        else None
    )
    if file and source.architecture:
        return load_backbone(source.architecture, read_checkpoint(file), size)
    return download_backbone(source.location, size)


def _export_torch(source: Source, file: Path | None, directory: Path) -> tuple[str, Preprocessing]:
    if "layout" in source.preprocessing:
        raise ModelError("a layout can be specified only for an ONNX file")
    if file is None or source.architecture:
        network, default_preprocessing = _load_timm_backbone(source, file)
        architecture = f"timm:{source.architecture or source.location}"
    else:
        network, default_preprocessing = load_osnet(read_checkpoint(file)), PREPROCESSING
        architecture = network.name
    served_preprocessing = export_network(
        network, _resolve_preprocessing(source, default_preprocessing), directory / NETWORK_FILE
    )
    save_model(network, str(directory / WEIGHTS_FILE))
    return architecture, served_preprocessing


def export_source(source: Source, directory: Path) -> NetworkSpec:
    file = download_hub_file(source.hub_file) if source.hub_file else source.path
    is_onnx = file is not None and file.suffix.lower() == ".onnx"
    if source.architecture and (is_onnx or file is None):
        raise ModelError("an architecture can be specified only for a PyTorch weights file")
    if file and is_onnx:
        architecture, preprocessing = _copy_onnx(source, file, directory)
    else:
        architecture, preprocessing = _export_torch(source, file, directory)
    spec = NetworkSpec(
        architecture=architecture, folder=directory.name, preprocessing=preprocessing
    )
    spec.open(directory.parent)  # Checks that it runs, and selects its precision before serving.
    return spec


def main() -> None:
    directory = Path(sys.argv[1])
    try:
        spec = export_source(Source.model_validate_json(sys.stdin.buffer.read()), directory)
    except ModelError as error:
        (directory / ERROR_FILE).write_text(str(error), encoding="utf-8")
        sys.exit(1)
    (directory / SPEC_FILE).write_text(spec.model_dump_json(), encoding="utf-8")


if __name__ == "__main__":
    main()
