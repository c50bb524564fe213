"""Measure how the input pipeline scales: augmented frames a second at the records' size, on 1 core and on all.

python benchmarks/input_pipeline.py RECORDS
"""

import argparse
import os
import time

import cv2
import results

from keras_msf.data.records.store import Records

BATCH_SIZE, FRAMES = 8, 160


def frames_a_second(records: Records, keep_gigabytes: float) -> int:
    batches = records.batches("train", BATCH_SIZE, seed=0, keep_gigabytes=keep_gigabytes).subset(range(FRAMES))
    ends = []
    # The first epoch fills any memory for decoded frames.
    for step in range(3 * len(batches)):
        batches.at(step)
        ends.append(time.perf_counter())
    return round(2 * FRAMES / (ends[-1] - ends[len(batches) - 1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Records)
    records, cores = parser.parse_args().records, sorted(os.sched_getaffinity(0))
    for count in sorted({1, len(cores)}):
        # Threads that start from here on inherit this.
        os.sched_setaffinity(0, cores[:count])
        cv2.setNumThreads(count)
        results.print_row(str(count), decoding=frames_a_second(records, 0), in_memory=frames_a_second(records, 2))


if __name__ == "__main__":
    main()
