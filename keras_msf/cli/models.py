"""`msf models`."""

from keras_msf.core import catalog, presets


def models() -> None:
    """List the networks and backbones that can be trained, and the presets that already are."""
    print("Networks, for msf train --model:")
    for name, spec in catalog.trainable_networks().items():
        print(f"  {name:20}{spec.summary}")
    print("Backbones, for msf train --backbone:")
    for name, spec in catalog.trainable_networks().items():
        if len(spec.backbones()) > 1:
            print(f"  {name:20}{', '.join(spec.backbones())}")
    print("Presets, for any MODEL. Their data's own terms apply; see each card:")
    for name, preset in presets.available().items():
        info = catalog.describe(preset.path)
        inputs = "RGB or RGB-D" if info.uses_depth else "RGB"
        print(f"  {name:20}{len(info.classes)} classes, {inputs}, works at {info.working_size}; {preset.card}")
