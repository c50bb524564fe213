"""Compare the ported backbones' features with their sources'. Needs `pip install timm transformers`.

python benchmarks/backbone_parity.py
"""

import keras
import numpy as np

from keras_msf.core.frame import Array, Size
from keras_msf.models.backbones import vit as dinov2
from keras_msf.models.backbones.checkpoint import Checkpoint
from keras_msf.models.backbones.resnet import BLOCKS_PER_STAGE, ResNet, max_pool
from keras_msf.models.backbones.vgg import MODULES, VGG16


def probe_image() -> Array:
    return np.sin(np.arange(96 * 128 * 3, dtype=np.float64) ** 1.1 / 50).reshape(1, 96, 128, 3).astype(np.float32)


def ported_features(architecture: str, image: Array) -> list[Array]:
    x = inputs = keras.Input(image.shape[1:])
    maps = []
    if architecture == "vgg16":
        vgg = VGG16()
        for number in MODULES:
            maps.append(vgg.module(x, number))
            x = keras.layers.MaxPooling2D(2)(maps[-1])
        vgg.load("imagenet")
    else:
        resnet = ResNet(architecture, "rgb")
        maps.append(resnet.stem(x))
        for number in (1, 2, 3, 4):
            maps.append(resnet.stage(max_pool(maps[-1]) if number == 1 else maps[-1], number))
        resnet.load(Checkpoint("imagenet", architecture))
    return [np.asarray(features) for features in keras.Model(inputs, maps)(image)]


def ported_tokens(architecture: str) -> Array:
    """Return DINOv2's tokens for the probe image, cut to 9 by 6 patches."""
    transformer = dinov2.DINOv2(architecture, Size(126, 84))
    transformer.load(dinov2.open_checkpoint("dinov2", architecture))
    return np.asarray(transformer.model(probe_image()[:, :84, :126]))


def compare_with_transformers() -> None:
    import torch
    import transformers

    for architecture, width in dinov2.WIDTHS.items():
        source = transformers.Dinov2Model.from_pretrained(f"facebook/{architecture}", use_kernels=False).eval()
        with torch.no_grad():
            states = source(torch.tensor(probe_image()[:, :84, :126]).permute(0, 3, 1, 2), output_hidden_states=True)
        taps = [torch.nn.functional.layer_norm(states.hidden_states[n][:, 1:], (width,), eps=1e-6) for n in dinov2.TAPS]
        wanted = torch.cat(taps, -1).reshape(1, 6, 9, -1).numpy()
        error = np.abs(ported_tokens(architecture) - wanted).max() / np.abs(wanted).max()
        values = [round(float(value), 4) for value in wanted[0, 4, 7, :: width // 2]]
        print(
            f"{architecture}: largest relative error {error:.1e} over four depths; one of the source's tokens {values}"
        )


def compare_with_timm() -> None:
    import timm
    import torch

    image = probe_image()
    for architecture in (*BLOCKS_PER_STAGE, "vgg16"):
        source = timm.create_model(f"{architecture}.tv_in1k", pretrained=True, features_only=True).eval()
        with torch.no_grad():
            wanted = [x.permute(0, 2, 3, 1).numpy() for x in source(torch.tensor(image).permute(0, 3, 1, 2))[:5]]
        pairs = zip(ported_features(architecture, image), wanted, strict=True)
        error = max(np.abs(ours - theirs).max() / np.abs(theirs).max() for ours, theirs in pairs)
        means = [round(float(mean), 5) for mean in wanted[-1].mean((0, 1, 2))[:6]]
        print(f"{architecture}: largest relative error {error:.1e} over five depths; timm's deepest means {means}")


if __name__ == "__main__":
    compare_with_transformers()
    compare_with_timm()
