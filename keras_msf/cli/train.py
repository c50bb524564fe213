"""`msf train`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from keras_msf.cli import allocator
from keras_msf.cli.arguments import RecordsFolder, parse_seconds, parse_size
from keras_msf.cli.quiet import start_tensorflow
from keras_msf.cli.tables import print_table
from keras_msf.core import InputError
from keras_msf.core.scores import sparse_labels_note


def train(
    records: RecordsFolder,
    out: Annotated[Path, Option(help="The run directory. If it holds a run, that resumes with its own settings.")],
    model: Annotated[str | None, Option(help="A network from msf models. By default, msfnet-fast.")] = None,
    init: Annotated[str | None, Option(metavar="MODEL", help="A preset, run or .keras file to fine-tune.")] = None,
    recipe: Annotated[
        str | None, Option(help="quick (the default) or paper. Add -cpu or -gpu to override the hardware.")
    ] = None,
    backbone: Annotated[str | None, Option(help="A backbone from msf models.")] = None,
    weights: Annotated[
        str | None,
        Option(help="The backbone's starting weights: a Hugging Face name, a folder, a .safetensors file, or none."),
    ] = None,
    size: Annotated[str | None, Option(metavar="WxH", help="The network's working size.")] = None,
    epochs: Annotated[int | None, Option(help="Passes over the train split.")] = None,
    steps: Annotated[int | None, Option(help="Optimiser steps.")] = None,
    time_limit: Annotated[str | None, Option(help="Fit the schedule to this time, as in 90s, 40m or 2h.")] = None,
    batch_size: Annotated[int | None, Option(help="Frames at once, over all devices.")] = None,
    accumulate: Annotated[int | None, Option(help="Batches whose gradients make one step.")] = None,
    devices: Annotated[int, Option(min=1, max=64, help="GPUs to use. For several machines, set TF_CONFIG.")] = 1,
    optimizer: Annotated[str | None, Option(help="ranger, adamw or sgd.")] = None,
    learning_rate: Annotated[float | None, Option(help="The highest learning rate of the schedule.")] = None,
    weight_decay: Annotated[float | None, Option(help="L2 weight decay for sgd, and decoupled for the others.")] = None,
    class_weight_power: Annotated[
        float | None, Option(help="0 for no class weights, 1 for median-frequency weights.")
    ] = None,
    precision: Annotated[str | None, Option(help="auto, float32, mixed_bfloat16 or mixed_float16.")] = None,
    seed: Annotated[int | None, Option(help="For the starting weights, data order and augmentation.")] = None,
    views: Annotated[
        int | None, Option(help="Augmented copies of each frame whose features are cached; 0 for no cache.")
    ] = None,
    cache: Annotated[
        Path | None, Option(help="Keep the cached features and a teacher's scores here, for other runs to share.")
    ] = None,
    cache_gigabytes: Annotated[float | None, Option(help="The disk limit for cached features; 8 by default.")] = None,
    tune_encoder: Annotated[
        bool | None, Option(help="Also tune the transformer, at low rank. By default, on a GPU from 300 frames.")
    ] = None,
    teacher: Annotated[
        str | None, Option(metavar="MODEL", help="A better model with the same classes, whose scores are learnt too.")
    ] = None,
    train_on_val: Annotated[bool, Option("--train-on-val", help="Train on val too, and keep the last epoch.")] = False,
) -> None:
    """Train a network, keeping the model with the best validation mIoU."""
    arguments = {name: value for name, value in locals().items() if name not in ("records", "out", "devices", "cache")}
    arguments |= {
        "size": parse_size(size),
        "time_limit": parse_seconds(time_limit),
        "train_on_val": train_on_val or None,
    }
    from keras_msf.core import runs
    from keras_msf.data.records.store import Records
    from keras_msf.training.recipes.planning import check_placement, plan_run

    data = Records(records).as_started_by(runs.read_if_saved(out))
    # Looking for a GPU takes a slow import, so first refuse what is wrong on any hardware.
    try:
        check_placement(plan_run(data, out, has_gpu=True, **arguments), cache, devices > 1)
    except InputError:
        check_placement(plan_run(data, out, has_gpu=False, **arguments), cache, devices > 1)
    if os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow":
        start_tensorflow()
    from keras_msf.training import cluster, trainer
    from keras_msf.training import precision as hardware

    strategy = cluster.make_strategy(devices)
    chosen = plan_run(data, out, hardware.gpu_capability() is not None, **arguments)
    check_placement(chosen, cache, strategy is not None)
    if chosen.views or chosen.tune_encoder:
        allocator.keep_freed_memory()
    trainer.train(data, out, chosen, cache, strategy)
    best = (runs.read_description(out) or {}).get("best", {})
    if "class_iou" in best:
        print_table(best)
        print(f"Epoch {best['epoch']}, on {best['frames']:,} unseen val frames: mIoU {best['miou']:.2%}")
        if note := sparse_labels_note(data.labelled_fraction("val")):
            print(note)
    elif best:
        print("No val frame is new to this model, so it has no score, and the last epoch is kept.")
    print(f"The best model is {out / runs.MODEL}")
