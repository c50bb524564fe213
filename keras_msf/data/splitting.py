"""Carving a validation split from train."""

from typing import TypeVar

from keras_msf.frames.errors import InputError

Item = TypeVar("Item")
_VALIDATION_SHARE = 0.1
_BLOCK_FRAMES = 8


def carve_validation(frames: list[Item]) -> tuple[list[Item], list[Item]]:
    """Return (train, val). Val is a tenth, in evenly spaced blocks, since neighbours show the same scene."""
    if len(frames) < 2:
        raise InputError("Training needs at least 2 frames, so that one can be held out for validation.")
    wanted = max(1, round(len(frames) * _VALIDATION_SHARE))
    blocks = -(-wanted // _BLOCK_FRAMES)
    held_out: set[int] = set()
    for block in range(blocks):
        end = len(frames) * (block + 1) // blocks
        held_out.update(range(end - (wanted + block) // blocks, end))
    return [frame for i, frame in enumerate(frames) if i not in held_out], [frames[i] for i in sorted(held_out)]
