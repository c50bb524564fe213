"""Vision transformers with weights in the layout of Hugging Face's DINOv2 (Oquab et al., 2024)."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from keras_msf.core import Array
from keras_msf.core.catalog import BackboneSpec
from keras_msf.layers import PatchEmbedding, TokenGrid, TransformerBlock
from keras_msf.layers.base import Tensor
from keras_msf.models.backbones.backbone import BACKBONE_PREFIX, Backbone
from keras_msf.models.backbones.pretrained import Checkpoint


class ViT(Backbone):
    """Gives the standardised tokens after each of the blocks numbered in `taps`, as maps."""

    lora_decay = 0.85

    def __init__(
        self,
        spec: BackboneSpec,
        patch: int,
        width: int,
        depth: int,
        heads: int,
        taps: Sequence[int],
        registers: int = 0,
        grid: int = 37,
        antialias: bool = False,
    ) -> None:
        super().__init__(spec)
        self._width, self._taps = width, taps
        self.strides, self.channels = (patch,) * len(taps), (width,) * len(taps)
        self.embedding = PatchEmbedding(width, patch, grid, registers, antialias, name=f"{BACKBONE_PREFIX}embedding")
        self.blocks = [TransformerBlock(heads, name=f"{BACKBONE_PREFIX}block_{n}") for n in range(1, depth + 1)]
        self.layers = [self.embedding, *self.blocks]

    def __call__(self, images: Tensor, extra: Tensor = None) -> list[Tensor]:
        """`extra` [B, rows, columns, width] is added to the patches' tokens after the first quarter of the blocks."""
        tokens = [self.embedding(images)]
        for index, block in enumerate(self.blocks):
            x = tokens[-1]
            if extra is not None and index == len(self.blocks) // 4:
                patches = ops.reshape(extra, (-1, extra.shape[1] * extra.shape[2], self._width))
                x = x + ops.pad(patches, [[0, 0], [x.shape[1] - patches.shape[1], 0], [0, 0]])
            tokens.append(block(x))
        to_map = TokenGrid(*(side // self.embedding.patch_size for side in images.shape[1:3]), name="grid")
        return [to_map(tokens[number]) for number in self._taps]

    def _copy_weights(self, checkpoint: Checkpoint) -> None:
        self._load_embedding(checkpoint)
        for index, block in enumerate(self.blocks):
            self._load_block(checkpoint, block, f"encoder.layer.{index}")
        # The tokens are standardised in place of the last norm.
        checkpoint.check_all_used("embeddings.mask_token", "layernorm.*")

    def _load_embedding(self, checkpoint: Checkpoint) -> None:
        layer, width = self.embedding, self._width
        patches = "embeddings.patch_embeddings.projection"
        kernel = checkpoint.tensor(f"{patches}.weight", (width, 3, layer.patch_size, layer.patch_size))
        positions = checkpoint.tensor("embeddings.position_embeddings", (1, 1 + layer.grid**2, width))[0]
        layer.kernel.assign(kernel.transpose(2, 3, 1, 0).reshape(-1, width))
        bias = checkpoint.tensor(f"{patches}.bias", (width,))
        layer.positions.assign((positions[1:] + bias).reshape(layer.grid, layer.grid, width))
        leading = [checkpoint.tensor("embeddings.cls_token", (1, 1, width))[0] + positions[:1]]
        if layer.registers:
            leading.append(checkpoint.tensor("embeddings.register_tokens", (1, layer.registers, width))[0])
        layer.class_token.assign(np.concatenate(leading))

    def _load_block(self, checkpoint: Checkpoint, block: TransformerBlock, prefix: str) -> None:
        def vector(name: str) -> Array:
            return checkpoint.tensor(f"{prefix}.{name}", (self._width,))

        def load(layer: keras.layers.Dense, name: str, norm: str | None = None, gain: Array | float = 1.0) -> None:
            kernel = checkpoint.tensor(f"{prefix}.{name}.weight", tuple(layer.kernel.shape)[::-1]).T
            bias = checkpoint.tensor(f"{prefix}.{name}.bias", (layer.units,))
            if norm:
                kernel, bias = kernel * vector(f"{norm}.weight")[:, None], bias + vector(f"{norm}.bias") @ kernel
            layer.kernel.assign(kernel * gain)
            layer.bias.assign(bias * gain)

        load(block.query, "attention.attention.query", "norm1", (self._width / block.heads) ** -0.5)
        load(block.key, "attention.attention.key", "norm1")
        load(block.value, "attention.attention.value", "norm1")
        load(block.merge, "attention.output.dense", gain=vector("layer_scale1.lambda1"))
        load(block.widen, "mlp.fc1", "norm2")
        load(block.narrow, "mlp.fc2", gain=vector("layer_scale2.lambda1"))
