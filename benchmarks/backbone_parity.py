"""Compare the ported backbones' features with their sources'. Needs `pip install timm transformers`.

python benchmarks/backbone_parity.py [BACKBONE ...]
"""

import sys

import keras
import numpy as np
import results

from keras_msf.core.catalog import BACKBONES, BackboneSpec
from keras_msf.core.frame import Array
from keras_msf.models.backbones import make_backbone


def probe_image(spec: BackboneSpec) -> Array:
    """Return 128x96 pixels, or 9 by 6 patches."""
    image = np.sin(np.arange(96 * 128 * 3, dtype=np.float64) ** 1.1 / 50).reshape(1, 96, 128, 3).astype(np.float32)
    return image[:, : 96 - 96 % spec.size_multiple, : 128 - 128 % spec.size_multiple]


def ported_features(spec: BackboneSpec) -> list[Array]:
    image, backbone = probe_image(spec), make_backbone(spec)
    inputs = keras.Input(image.shape[1:])
    model = keras.Model(inputs, backbone(inputs))
    backbone.load(spec.weights)
    return [np.asarray(features) for features in model(image)]


def source_features(spec: BackboneSpec) -> list[Array]:
    import torch

    image = torch.tensor(probe_image(spec)).permute(0, 3, 1, 2)
    with torch.no_grad():
        if spec.repository.startswith("timm/"):
            import timm

            source = timm.create_model(spec.repository.removeprefix("timm/"), pretrained=True, features_only=True)
            return [x.permute(0, 2, 3, 1).numpy() for x in source.eval()(image)[:5]]
        import transformers

        source = transformers.AutoModel.from_pretrained(spec.repository, revision=spec.revision)
        states = source.eval()(image, output_hidden_states=True).hidden_states
    patches = (states[number][:, -6 * 9 :].reshape(1, 6, 9, -1) for number in spec.config["taps"])
    return [torch.nn.functional.layer_norm(x, x.shape[-1:], eps=1e-6).numpy() for x in patches]


def summary(maps: list[Array]) -> list[float]:
    """Return a few values for the tests to keep: the mean of every map's first two channels over its top rows."""
    return [round(float(value), 4) for x in maps for value in x[0, :2, :, :2].mean((0, 1))]


def main() -> None:
    for spec in (BACKBONES[name] for name in sys.argv[1:] or BACKBONES):
        expected = source_features(spec)
        pairs = zip(ported_features(spec), expected, strict=True)
        error = max(np.abs(ours - theirs).max() / np.abs(theirs).max() for ours, theirs in pairs)
        results.print_row(spec.name, error=f"{error:.0e}")
        print(f"  The source's summary, for the tests: {summary(expected)}")


if __name__ == "__main__":
    main()
