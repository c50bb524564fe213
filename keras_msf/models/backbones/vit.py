"""DINOv2 (Oquab et al., 2024), with weights in Hugging Face's layout."""

import os
from pathlib import Path

import keras
from keras import ops

from keras_msf.core.errors import InputError
from keras_msf.core.frame import Array, Size
from keras_msf.layers.transformer import PatchEmbedding, TokenGrid, TransformerBlock
from keras_msf.models.backbones.checkpoint import BACKBONE_PREFIX, Checkpoint

PATCH_SIZE, _DEPTH, _HEAD_WIDTH = 14, 12, 64
TAPS = (6, 8, 10, 12)
WIDTHS = {"dinov2-small": 384, "dinov2-base": 768}
FOLDER_VARIABLE = "MSF_ENCODERS"


def whole_patches(width: float, height: float) -> Size:
    """Return the nearest size that the encoder takes."""
    return Size(*(PATCH_SIZE * max(3, round(side / PATCH_SIZE)) for side in (width, height)))


def open_checkpoint(weights: str | os.PathLike[str], architecture: str) -> Checkpoint:
    """Open "dinov2", which is the published weights, or a Hugging Face name, folder or file."""
    if weights == "imagenet":
        raise InputError(f"There are no ImageNet weights for {architecture}. Leave the weights at their default.")
    if weights == "dinov2":
        folder = os.environ.get(FOLDER_VARIABLE)
        weights = Path(folder, architecture) if folder else f"facebook/{architecture}"
    advice = f"Copy its model.safetensors into FOLDER/{architecture}/, and set {FOLDER_VARIABLE}=FOLDER."
    return Checkpoint(weights, architecture, advice)


class DINOv2:
    """`model` takes normalised colour, and gives the standardised tokens after each of `TAPS` as one map."""

    def __init__(self, architecture: str, size: Size) -> None:
        self.width = WIDTHS[architecture]
        self.embedding = PatchEmbedding(self.width, PATCH_SIZE, name=f"{BACKBONE_PREFIX}embedding")
        self.blocks = [
            TransformerBlock(self.width // _HEAD_WIDTH, name=f"{BACKBONE_PREFIX}block_{number}")
            for number in range(1, _DEPTH + 1)
        ]
        rgb = keras.Input((size.height, size.width, 3), name="rgb")
        outputs = [self.embedding(rgb)]
        for block in self.blocks:
            outputs.append(block(outputs[-1]))
        grid = TokenGrid(size.height // PATCH_SIZE, size.width // PATCH_SIZE, name="grid")
        self.model = keras.Model(rgb, ops.concatenate([grid(outputs[number]) for number in TAPS], -1), name="encoder")

    def load(self, checkpoint: Checkpoint) -> None:
        self._load_embedding(checkpoint)
        for index, block in enumerate(self.blocks):
            self._load_block(checkpoint, block, f"encoder.layer.{index}")
        # The tokens are standardised in place of the last norm.
        checkpoint.check_all_used("embeddings.mask_token", "layernorm.*")

    def _load_embedding(self, checkpoint: Checkpoint) -> None:
        width, grid = self.width, self.embedding.grid
        patches = "embeddings.patch_embeddings.projection"
        kernel = checkpoint.tensor(f"{patches}.weight", (width, 3, PATCH_SIZE, PATCH_SIZE))
        positions = checkpoint.tensor("embeddings.position_embeddings", (1, 1 + grid * grid, width))[0]
        self.embedding.kernel.assign(kernel.transpose(2, 3, 1, 0).reshape(-1, width))
        bias = checkpoint.tensor(f"{patches}.bias", (width,))
        self.embedding.positions.assign((positions[1:] + bias).reshape(grid, grid, width))
        self.embedding.class_token.assign(checkpoint.tensor("embeddings.cls_token", (1, 1, width))[0] + positions[:1])

    def _load_block(self, checkpoint: Checkpoint, block: TransformerBlock, prefix: str) -> None:
        def vector(name: str) -> Array:
            return checkpoint.tensor(f"{prefix}.{name}", (self.width,))

        def load(layer: keras.layers.Dense, name: str, norm: str | None = None, gain: Array | float = 1.0) -> None:
            kernel = checkpoint.tensor(f"{prefix}.{name}.weight", tuple(layer.kernel.shape)[::-1]).T
            bias = checkpoint.tensor(f"{prefix}.{name}.bias", (layer.units,))
            if norm:
                kernel, bias = kernel * vector(f"{norm}.weight")[:, None], bias + vector(f"{norm}.bias") @ kernel
            layer.kernel.assign(kernel * gain)
            layer.bias.assign(bias * gain)

        load(block.query, "attention.attention.query", "norm1", _HEAD_WIDTH**-0.5)
        load(block.key, "attention.attention.key", "norm1")
        load(block.value, "attention.attention.value", "norm1")
        load(block.merge, "attention.output.dense", gain=vector("layer_scale1.lambda1"))
        load(block.widen, "mlp.fc1", "norm2")
        load(block.narrow, "mlp.fc2", gain=vector("layer_scale2.lambda1"))
