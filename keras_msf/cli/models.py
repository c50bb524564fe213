"""`msf models`."""

from keras_msf.core import presets

SUMMARIES = {
    "msfnet-fast": "DINOv2-S and a thin branch, RGB or RGB-D; real time on a CPU; the default",
    "msfnet-large": "the same on DINOv2-B, for servers",
    "msfnet": "the MSFNet paper's network, RGB-D",
    "rt-segnet": "the RT-SegNet paper's network, RGB",
    "segnet": "RT-SegNet's baseline, RGB",
}


def models() -> None:
    """List the networks that can be trained, and the presets that are."""
    print("Networks, for msf train --model:")
    for name, summary in SUMMARIES.items():
        print(f"  {name:20}{summary}")
    print("Presets, for any MODEL. Their data's own terms apply; see each card:")
    for name, preset in presets.available().items():
        config = preset.description["config"]
        width, height = config["size"]
        depth = "RGB or RGB-D" if config["use_depth"] else "RGB"
        print(f"  {name:20}{len(config['classes'])} classes, {depth}, works at {width}x{height}; {preset.card}")
