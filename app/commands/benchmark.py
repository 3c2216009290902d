"""`reid benchmark`"""

from fractions import Fraction
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from app.errors import InvalidError
from app.settings import Settings
from models.datasets import DATASETS
from models.methods import METHODS
from models.reranking import RERANKERS, SPATIOTEMPORAL
lazy from app.benchmark.records import BenchmarkSettings
lazy from app.benchmark.run import run_benchmark
lazy from app.services.context import open_context
lazy from models.evaluation.cmc_plot import plot_cmc


def _parse_assignments(texts: list[str], usage: str = "--set takes NAME=VALUE") -> dict[str, str]:
    if invalid_texts := [text for text in texts if "=" not in text]:
        raise InvalidError(f"{usage}, not {invalid_texts[0]!r}")
    return dict(text.split("=", 1) for text in texts)


def _parse_ratio(text: str) -> float:
    try:
        return float(Fraction(text))
    except ArithmeticError as error:
        raise ValueError(text) from error


def run_benchmark_command(
    dataset: Annotated[str, typer.Argument(help=f"One of: {', '.join(DATASETS)}.")],
    path: Annotated[Path, typer.Argument(help="The extracted dataset's directory.")],
    model: Annotated[
        str | None,
        typer.Option(help="A model's name or source. By default, the one that would be served."),
    ] = None,
    extractors: Annotated[
        str | None,
        typer.Option(
            help="Models, comma-separated, at full length. With no method, cosines are averaged."
        ),
    ] = None,
    method: Annotated[
        str | None, typer.Option(help=f"Fit each split with one of: {', '.join(METHODS)}.")
    ] = None,
    label_ratio: Annotated[
        float | None,
        typer.Option(
            parser=_parse_ratio,
            metavar="SHARE",
            help="The training identities that keep their labels, such as 0.2. By default 1/3, "
            "but 0 for self-train and spa, and 1 for supervised.",
        ),
    ] = None,
    splits: Annotated[
        Path | None, typer.Option(help="JSON: a list of {train, test} identities.")
    ] = None,
    source: Annotated[
        str | None,
        typer.Option(
            metavar="DATASET=PATH", help="For spa: the labelled dataset. Its training set is used."
        ),
    ] = None,
    preset: Annotated[
        str | None, typer.Option(help="For spa: fast, the default, or paper.")
    ] = None,
    rerank: Annotated[
        list[str],
        typer.Option(
            help=f"One of: none, {', '.join(RERANKERS)}, mrank. Repeat it to add {SPATIOTEMPORAL}."
        ),
    ] = ["none"],  # noqa: B006
    seed: Annotated[int, typer.Option(min=0, help="The random seed of the splits.")] = 0,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME=VALUE", help="A protocol's, method's or re-ranker's setting."
        ),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the CMC curve in a PNG, SVG or PDF file.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Measure CMC, mAP and mINP on a public dataset, by its own protocol."""
    if plot and (plot.suffix.lower() not in (".png", ".svg", ".pdf") or not plot.parent.is_dir()):
        raise InvalidError("--plot takes a .png, .svg or .pdf file in an existing directory")
    sources = _parse_assignments([source] if source else [], "--source takes DATASET=PATH")
    settings = BenchmarkSettings(
        dataset=dataset,
        model=model,
        extractors=[name.strip() for name in extractors.split(",")] if extractors else [],
        method=method,
        label_ratio=label_ratio,
        splits=splits,
        source=next(
            ((name, Path(directory).expanduser()) for name, directory in sources.items()), None
        ),
        rerank=",".join(rerank),
        seed=seed,
        options=_parse_assignments(assignments or []) | ({"preset": preset} if preset else {}),
    )
    with (
        open_context(Settings()) as context,
        Progress(console=Console(stderr=True), transient=True) as progress_bar,
    ):
        task = progress_bar.add_task("Starting", total=None)
        result = run_benchmark(
            context,
            root=path,
            settings=settings,
            progress=lambda stage, completed_count, total: progress_bar.update(
                task, description=stage, completed=completed_count, total=total
            ),
        )
    resolved_settings = result.settings
    title = f"{dataset}, {' + '.join(resolved_settings.extractors) or resolved_settings.model}"
    title += f", re-ranking {resolved_settings.rerank}"
    title += f", {method} with {resolved_settings.label_ratio:.0%} labelled" if method else ""
    if has_times := resolved_settings.options.get("times"):
        title += ", with times"
    if plot:
        plot_cmc([split.cmc for split in result.splits], title, plot)
    if as_json:
        typer.echo(result.model_dump_json())
        return
    typer.echo(f"{title}; percent, over {len(result.splits)} splits")
    table = Table("rank-1", "rank-5", "rank-10", "rank-20", "mAP", "mINP")
    metrics = (result.rank1, result.rank5, result.rank10, result.rank20, result.map, result.minp)
    table.add_row(*(f"{metric:.1f}" for metric in metrics))
    Console().print(table)
    if has_times:
        typer.echo(
            "Do not compare this with results without times. People in Market-1501 pass only once, "
            "so expect a smaller gain where they come back."
        )
