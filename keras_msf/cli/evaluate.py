"""`msf evaluate`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from keras_msf.cli.arguments import AnyModel, AsJson, RecordsFolder, Threads, parse_scales
from keras_msf.cli.loading import load_segmenter
from keras_msf.cli.tables import print_table, print_thresholds
from keras_msf.core import logger
from keras_msf.runtime import backends

_MEANS = {
    "miou": "mIoU",
    "pixel_accuracy": "pixel accuracy",
    "mean_accuracy": "mean accuracy",
    "edge_miou": "mIoU at edges",
    "calibration_error": "calibration error",
    "mean_iiou": "iIoU",
    "category_miou": "category IoU",
    "category_mean_iiou": "category iIoU",
}


def evaluate(
    model: AnyModel,
    records: RecordsFolder,
    split: Annotated[str | None, Option(help="By default test, or val where there is none.")] = None,
    flip: Annotated[bool, Option("--flip", help="Average with the mirrored frame.")] = False,
    scales: Annotated[str, Option(help="Average over these multiples of the working size, as in 0.75,1,1.25.")] = "1",
    report: Annotated[Path | None, Option(help="Write this HTML page: confusion matrix and worst frames.")] = None,
    include_trained: Annotated[
        bool, Option("--include-trained", help="Also score frames that the model trained on, to see how it fits them.")
    ] = False,
    groups: Annotated[
        Path | None,
        Option(metavar="GROUPS.yaml", help="Merge the records' classes into the model's, as msf merge does."),
    ] = None,
    thresholds: Annotated[
        bool,
        Option("--thresholds", help="Show each class's precision and coverage at several --min-confidence values."),
    ] = False,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Score a model at the labels' own resolution."""
    from keras_msf.data.records.store import Records
    from keras_msf.evaluation import scores as evaluation

    factors, data = parse_scales(scales), Records(records)
    evaluation.check_inputs(data, split, backends.describe(model), report, groups)
    if flip or factors != [1]:
        backends.check_averaging(backends.is_keras_model(model), factors)
    segmenter = load_segmenter(model, threads)
    scores = evaluation.evaluate(segmenter, data, split, flip, factors, report, include_trained, groups)
    if report:
        logger.info(f"Wrote {report}")
    if as_json:
        print(json.dumps(scores, indent=2))
        return
    print_table(scores, "class")
    print_table(scores, "category")
    if thresholds:
        print_thresholds(scores["thresholds"])
    means = (f"{name} {scores[key]:.2%}" for key, name in _MEANS.items() if scores.get(key) is not None)
    note = "of them are training frames" if include_trained else "more are left out: it trained on them"
    trained = f" ({scores['trained_frames']} {note})" if scores["trained_frames"] else ""
    print(f"{scores['split']}, {scores['frames']} frames{trained}: {', '.join(means)}")
