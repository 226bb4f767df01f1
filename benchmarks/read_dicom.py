"""Time reading a PET series into an SUV volume against SimpleITK reading the same folder.

python benchmarks/read_dicom.py FOLDER

On one core of an AMD EPYC, the 267 slices of `sts-001` take 0.60 of SimpleITK's time, or 0.85 if SimpleITK is
handed the files in order. A multi-frame file takes about as long as its classic slices, which is about four
times as long as SimpleITK takes for that file.
"""

import argparse
import time
from pathlib import Path
from statistics import median

import SimpleITK

from petgate.imaging.read import read_pet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="one PET series")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    folder = arguments.folder
    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    in_order = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames
    files = in_order(str(folder))
    readers = {
        "petgate": lambda: read_pet(folder),
        "SimpleITK": lambda: SimpleITK.ReadImage(in_order(str(folder))),
        "SimpleITK, given the files in order": lambda: SimpleITK.ReadImage(files),
    }
    seconds: dict[str, list[float]] = {name: [] for name in readers}
    for _ in range(1 + arguments.rounds):  # in turns, so that the machine's load falls on all alike
        for name, read in readers.items():
            start = time.perf_counter()
            read()
            seconds[name].append(time.perf_counter() - start)
    typical = {name: median(times[1:]) for name, times in seconds.items()}  # the first round imports
    for name, taken in typical.items():
        print(f"{name:36} {taken:6.3f} s   petgate takes {typical['petgate'] / taken:.2f} of that")


if __name__ == "__main__":
    main()
