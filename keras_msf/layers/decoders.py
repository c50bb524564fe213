"""The two papers' decoders. Both take a list of encoder maps, finest first, each half the last."""

from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_msf.layers.base import Layer, Shape, Tensor, register
from keras_msf.layers.convolution import ConvBlock, build_chain, call_chain
from keras_msf.layers.drm import DRM
from keras_msf.layers.initializers import Binomial
from keras_msf.layers.resampling import crop_like, double, doubled_shape


def _any_size(channels: int) -> Shape:
    return (None, None, None, channels)


def _classifier(classes: int, kernel_size: int, dtype: Any, name: str | None = None) -> ConvBlock:
    return ConvBlock(
        classes,
        kernel_size,
        activation=None,
        use_norm=False,
        kernel_initializer="glorot_uniform",
        dtype=dtype,
        name=name,
    )


@register
class LearnedUpsampling(Layer):
    """Nearest upsampling by two, then a depthwise 3x3 convolution. It starts as bilinear upsampling.

    Args:
        **kwargs: The arguments of any Keras layer.

    Returns:
        [B, 2H, 2W, C].

    Example:
        >>> x = np.ones((1, 8, 12, 16), "float32")
        >>> layer = msf.layers.LearnedUpsampling()
        >>> tuple(layer(x).shape)
        (1, 16, 24, 16)
    """

    def build(self, input_shape: Shape) -> None:
        self.kernel = self.add_weight(shape=(3, 3, input_shape[-1], 1), initializer=Binomial(), name="kernel")

    def call(self, x: Tensor) -> Tensor:
        return ops.depthwise_conv(double(x), self.kernel, padding="same")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return doubled_shape(input_shape, input_shape[-1])


class _DecoderModule(Layer):
    """Separable convolutions, an auxiliary head, upsampling, and a skip added through a 1x1 convolution."""

    def __init__(self, filters: int, classes: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        dtype = self.dtype_policy
        self.filters = filters
        self.entry = ConvBlock(filters, separable=True, dtype=dtype)
        # The residual starts at 0 and the skip small, so that the encoder's features dominate early training.
        self.residual = [
            ConvBlock(filters, separable=True, dtype=dtype),
            ConvBlock(filters, separable=True, activation=None, norm_scale=0.0, dtype=dtype),
        ]
        # The attribute's name is part of the stored weights' paths.
        self.side_head = _classifier(classes, 1, dtype)
        self.upsample = LearnedUpsampling(dtype=dtype)
        self.skip = ConvBlock(filters, 1, norm_scale=0.3, dtype=dtype)

    def build(self, x_shape: Shape, skip_shape: Shape) -> None:
        shape = build_chain([self.entry, *self.residual], x_shape)
        self.side_head.build(shape)
        self.upsample.build(shape)
        self.skip.build(skip_shape)

    def call(self, x: Tensor, skip: Tensor, training: bool | None = None) -> tuple[Tensor, Tensor]:
        x = self.entry(x, training=training)
        x = ops.relu(x + call_chain(self.residual, x, training))
        return crop_like(self.upsample(x), skip) + self.skip(skip, training=training), self.side_head(x)


@register
class MSFDecoder(Layer):
    """MSFNet's decoder: a module for each of `widths`, a classifier, and two more upsamplings.

    It takes a list of encoder maps, finest first, each half the previous size: one more than there are widths.

    Args:
        classes: The number of classes.
        widths: Each module's channels, coarsest first.
        **kwargs: The arguments of any Keras layer.

    Returns:
        A list of logits, coarse to fine: each module's auxiliary head, then the result, 4 times the finest map.

    Example:
        >>> maps = [np.ones(shape, "float32") for shape in [(1, 8, 8, 4), (1, 4, 4, 8)]]
        >>> layer = msf.layers.MSFDecoder(classes=5, widths=(8,))
        >>> [tuple(logits.shape) for logits in layer(maps)]
        [(1, 4, 4, 5), (1, 32, 32, 5)]
    """

    def __init__(self, classes: int, widths: Sequence[int] = (512, 256, 128), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.classes = classes
        self.widths = tuple(widths)

    def build(self, input_shape: list[Shape]) -> None:
        if len(input_shape) != len(self.widths) + 1:
            raise ValueError(f"MSFDecoder takes {len(self.widths) + 1} maps; got {len(input_shape)}.")
        dtype = self.dtype_policy
        shape, *skip_shapes = reversed(input_shape)
        self.stages = [_DecoderModule(width, self.classes, dtype=dtype) for width in self.widths]
        for stage, skip_shape in zip(self.stages, skip_shapes, strict=True):
            stage.build(shape, skip_shape)
            shape = _any_size(stage.filters)
        self.head = [_classifier(self.classes, 3, dtype), *(LearnedUpsampling(dtype=dtype) for _ in range(2))]
        build_chain(self.head, shape)

    def call(self, maps: list[Tensor], training: bool | None = None) -> list[Tensor]:
        x, *skips = reversed(maps)
        auxiliary_logits = []
        for stage, skip in zip(self.stages, skips, strict=True):
            x, logits = stage(x, skip, training=training)
            auxiliary_logits.append(logits)
        return [*auxiliary_logits, call_chain(self.head, x, training)]

    def compute_output_shape(self, input_shape: list[Shape]) -> list[Shape]:
        final = doubled_shape(doubled_shape(input_shape[0], self.classes), self.classes)
        return [*((*shape[:3], self.classes) for shape in reversed(input_shape[1:])), final]


@register
class LightweightDecoder(Layer):
    """RT-SegNet's decoder: one narrow convolution between upsamplings, and skip connections through `DRM`.

    It takes a list of encoder maps, finest first, each half the previous size.

    Args:
        classes: The number of classes.
        widths: Each convolution's channels, coarsest first: one for each map and, for a last doubling, one more.
        use_drm: Whether the skip connections go through `DRM`.
        use_skips: Whether there are skip connections at all. By default, only with `use_drm`.
        **kwargs: The arguments of any Keras layer.

    Returns:
        Logits at the finest map's size, or twice that.

    Example:
        >>> maps = [np.ones(shape, "float32") for shape in [(1, 8, 8, 4), (1, 4, 4, 8)]]
        >>> layer = msf.layers.LightweightDecoder(classes=5, widths=(8, 8, 8))
        >>> tuple(layer(maps).shape)
        (1, 16, 16, 5)
    """

    def __init__(
        self,
        classes: int,
        widths: Sequence[int] = (64, 64, 32, 16, 8, 8),
        use_drm: bool = True,
        use_skips: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.classes = classes
        self.widths = tuple(widths)
        self.use_drm = use_drm
        self.use_skips = use_drm if use_skips is None else use_skips

    def _doubles_last(self, maps: Sequence[object]) -> bool:
        return len(self.widths) > len(maps)

    def build(self, input_shape: list[Shape]) -> None:
        if len(self.widths) - len(input_shape) not in (0, 1):
            count = len(self.widths)
            raise ValueError(f"LightweightDecoder takes {count - 1} or {count} maps; got {len(input_shape)}.")
        dtype = self.dtype_policy
        shape, *skip_shapes = reversed(input_shape)
        # The paper's last two are linear: a ReLU on fewer channels than classes leaves no room for the rare ones.
        first_linear = len(self.widths) - (2 if self._doubles_last(input_shape) else 0)
        self.blocks = [
            ConvBlock(width, activation="relu" if index < first_linear else None, dtype=dtype)
            for index, width in enumerate(self.widths)
        ]
        self.reducers = []
        for index, block in enumerate(self.blocks):
            block.build(shape)
            shape = _any_size(block.filters)
            if self.use_skips and index < len(skip_shapes):
                skip_shape = skip_shapes[index]
                if self.use_drm:
                    reduction = 4 if skip_shape[-1] >= 4 * block.filters else 2
                    self.reducers.append(DRM(block.filters, reduction, dtype=dtype))
                    skip_shape = build_chain(self.reducers[-1:], skip_shape)
                shape = _any_size(block.filters + skip_shape[-1])
        self.classifier = _classifier(self.classes, 1, dtype, "classifier")
        self.classifier.build(shape)

    def call(self, maps: list[Tensor], training: bool | None = None) -> Tensor:
        x, *skips = reversed(maps)
        for index, skip in enumerate(skips):
            x = crop_like(double(self.blocks[index](x, training=training)), skip)
            if self.use_skips:
                x = ops.concatenate([x, self.reducers[index](skip, training=training) if self.use_drm else skip], -1)
        if self._doubles_last(maps):
            x = double(self.blocks[-2](x, training=training))
        return self.classifier(self.blocks[-1](x, training=training))

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        if self._doubles_last(input_shape):
            return doubled_shape(input_shape[0], self.classes)
        return (*input_shape[0][:3], self.classes)
