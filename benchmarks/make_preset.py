"""Write a run's model into the package, as the preset NETWORK.DATASET.

python benchmarks/make_preset.py RUN RECORDS DATASET
"""

import argparse

from keras_msf.core import presets
from keras_msf.data.records.store import Records
from keras_msf.models.presets.files import write_preset
from keras_msf.models.trained_frames import load_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=load_model)
    parser.add_argument("records", type=Records)
    parser.add_argument("dataset")
    arguments = parser.parse_args()
    path = presets.FOLDER / f"{arguments.run.network_name}.{arguments.dataset}.safetensors"
    write_preset(arguments.run, arguments.records.frame_size, path)
    print(f"{path}: {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
