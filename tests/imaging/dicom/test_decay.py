"""Exams whose voxels follow from physics, under headers that tell their story well or badly."""

import json
import math
import re
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import numpy as np
import pytest
from dicom_files import private, write_pet
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad

from petgate.errors import BadInput
from petgate.imaging.dicom.convert import convert_series
from petgate.imaging.dicom.suv import Supplied

F18_S, RB82_S, N13_S, ZR89_S = 6586.2, 75.45, 597.9, 282_276
NO_INJECTION = {"RadiopharmaceuticalStartTime": None, "RadiopharmaceuticalStartDateTime": None}
GE = {"Manufacturer": "GE MEDICAL SYSTEMS"}


@dataclass(frozen=True)
class Exam:
    """An SUV of 4 in two slices. Times are in seconds from the injection."""

    start_s: float = 3600  # of the scan
    frames_s: tuple[float, float] | None = None  # when each slice's frame began; with the scan, if None
    corrected_to: str = "START"  # in truth
    frame_s: float = 120
    half_life_s: float = F18_S
    injected: datetime = datetime(2024, 3, 5, 10)
    has_factor: bool = False
    tags: dict = field(default_factory=dict)

    @property
    def frames(self):
        return self.frames_s or (self.start_s, self.start_s)

    def saying(self, **tags):
        return replace(self, tags=self.tags | tags)

    def at(self, seconds, form="%H%M%S"):
        return f"{self.injected + timedelta(seconds=seconds):{form}}"

    def mean_left(self, index):
        begin = self.frames[index]
        return quad(lambda t: 2 ** (-t / self.half_life_s), begin, begin + self.frame_s)[0] / self.frame_s

    def left(self, index):
        to_start = 2 ** (-self.start_s / self.half_life_s)
        return {"START": to_start, "ADMIN": 1, "NONE": self.mean_left(index)}[self.corrected_to]

    def reference_ms(self, index):
        return round(1000 * (-math.log2(self.mean_left(index)) * self.half_life_s - self.start_s), 2)

    def write(self, folder):
        header = {
            "RescaleSlope": lambda index: f"{5000 * self.left(index) / 1000:.8g}",  # 350 MBq in 70 kg
            "DecayCorrection": self.corrected_to,
            "CorrectedImage": ["ATTN", "SCAT"] + ["DECY"] * (self.corrected_to != "NONE"),
            "RadionuclideHalfLife": self.half_life_s,
            "RadiopharmaceuticalStartTime": self.at(0),
            "RadiopharmaceuticalStartDateTime": self.at(0, "%Y%m%d%H%M%S"),
            **{"SeriesDate": self.at(self.start_s, "%Y%m%d"), "SeriesTime": self.at(self.start_s)},
            "AcquisitionDate": lambda index: self.at(self.frames[index], "%Y%m%d"),
            "AcquisitionTime": lambda index: self.at(self.frames[index]),
            **{"FrameReferenceTime": self.reference_ms, "ActualFrameDuration": round(1000 * self.frame_s)},
        }
        if self.has_factor:
            header["DecayFactor"] = lambda index: f"{self.left(index) / self.mean_left(index):.7g}"
        return write_pet(folder, np.full((2, 2, 2), 4000), **header | self.tags)

    def truth_for(self, remedy):
        """What somebody who has the exam's log gives when they do as a message says."""
        if "--uptake-min" in remedy:
            return {"uptake_min": max(self.start_s, 0) / 60}
        if "--injection-time" in remedy:
            return {"injection_time": self.at(0, "%Y-%m-%dT%H:%M:%S" if "date and" in remedy else "%H:%M:%S")}
        to_injection = self.corrected_to == "START" and abs(self.start_s) < 200
        return (
            {"decay_correction": "ADMIN" if to_injection else self.corrected_to}
            if "--decay-correction" in remedy
            else {}
        )


def convert(folder, **supplied):
    done = convert_series(folder, folder.with_suffix(".nii"), supplied=Supplied(**supplied))
    return done.volume.array, json.loads(done.sidecar.read_text()).get("uptake_min")


def after_each_remedy(exam, folder):
    """The SUVs, or None where the last message offers no option."""
    supplied = {}
    for _ in range(3):
        try:
            return convert(folder, **supplied)[0]
        except BadInput as error:
            if not (more := exam.truth_for(error.remedy)):
                return None
            supplied = {"decay_correction": supplied.get("decay_correction")} | more
    raise AssertionError(f"the remedies go round in a circle, at {supplied}")


def siemens(time):
    return private(0x0071, "SIEMENS MED PT", x22=f"20240305{time}")


def ge(scan, injection="100000"):
    return GE | {"edit": private(0x0009, "GEMS_PETD_01", x0D=f"20240305{scan}", x3B=f"20240305{injection}")}


def stopped(time):
    tags = {"RadiopharmaceuticalStopTime": time}
    return lambda dataset: dataset.RadiopharmaceuticalInformationSequence[0].update(tags)


def injected(date_time, time=None, **tags):
    written = date_time and f"20240305{date_time}"
    return Exam().saying(RadiopharmaceuticalStartDateTime=written, RadiopharmaceuticalStartTime=time, **tags)


LATE = Exam(0, (3000, 3000))
RUBIDIUM = Exam(0, (120, 120), frame_s=300, half_life_s=RB82_S)
ZIRCONIUM = Exam(4 * 86_400 - 1800, half_life_s=ZR89_S)
TO_INJECTION = Exam(corrected_to="ADMIN", has_factor=True).saying(DecayCorrection="START")

#: Each with its uptake time in minutes.
READ = {
    "a late frame of a scan from the injection": (LATE, 50),
    "the same, with its decay factor": (replace(LATE, has_factor=True), 50),
    "the same, not corrected": (replace(LATE, corrected_to="NONE"), 50),
    "the same, corrected to the injection": (replace(LATE, corrected_to="ADMIN", has_factor=True), 50),
    "the same, filed as dynamic": (LATE.saying(SeriesType=["DYNAMIC", "IMAGE"], NumberOfTimeSlices=24), 50),
    "the same, with the series time overwritten": (LATE.saying(SeriesTime="143000"), 50),
    "the same, with the scan's acquisition time": (LATE.saying(AcquisitionTime="100000"), 50),
    "the same, by its decay factor alone": (
        replace(LATE, has_factor=True).saying(FrameReferenceTime=None),
        50,
    ),
    "the same, as a series of its own": (replace(LATE, has_factor=True).saying(SeriesTime="105000"), 50),
    "the same, timed to its start": (replace(LATE, frame_s=600).saying(FrameReferenceTime=3_000_000), 50),
    "a late frame of a scan from 3 minutes": (Exam(180, (3180, 3180)), 53),
    "a late frame of a scan from before the injection": (Exam(-30, (3000, 3000)), 50),
    "a frame after an hour, by Siemens' decay time": (
        Exam(0, (3600, 3600), has_factor=True).saying(
            SeriesTime="110000", FrameReferenceTime=60_000, edit=siemens("100000")
        ),
        60,
    ),
    "the first frame of a dynamic scan": (Exam(0).saying(SeriesType=["DYNAMIC", "IMAGE"]), 0),
    "GE's last bed alone": (
        Exam(3600, (4800, 4800), has_factor=True).saying(
            AcquisitionTime="110000", FrameReferenceTime=1_200_000, **ge("110000")
        ),
        80,
    ),
    "rubidium, static": (RUBIDIUM, 2),
    "rubidium, timed to mid-frame": (RUBIDIUM.saying(FrameReferenceTime=270_000), 2),
    "rubidium, from the injection": (replace(RUBIDIUM, frames_s=None, has_factor=True), 0),
    "rubidium, begun before the injection": (replace(RUBIDIUM, start_s=-10), 2),
    "long beds with a decay factor, and no acquisition time": (
        Exam(frames_s=(3600, 4800), frame_s=1200, has_factor=True).saying(AcquisitionTime=None),
        60,
    ),
    "ammonia, static": (Exam(0, (180, 180), frame_s=600, half_life_s=N13_S), 3),
    "zirconium, across a month's end and midnight": (
        replace(ZIRCONIUM, injected=datetime(2024, 2, 27, 0, 29), frames_s=(343_800, 344_100)),
        5730,
    ),
    "UTC, and the zone in Acquisition DateTime": (
        injected("090000+0000", AcquisitionDateTime="20240305110000+0100"),
        60,
    ),
    "UTC in both DateTimes, and a local Acquisition Time": (
        injected("090000+0000", AcquisitionDateTime="20240305100000+0000"),
        60,
    ),
    "no Acquisition Time, and its DateTime in UTC": (
        injected(
            None,
            "100000",
            AcquisitionTime=None,
            AcquisitionDateTime="20240305100000+0000",
            TimezoneOffsetFromUTC="+0100",
        ),
        60,
    ),
    "UTC, in India": (injected("043000+0000", TimezoneOffsetFromUTC="+0530"), 60),
    "UTC, in Chicago": (injected("160000+0000", TimezoneOffsetFromUTC="-0600"), 60),
    "UTC, in Greenwich": (injected("100000+0000"), 60),
    "UTC, beside a local Start Time": (injected("090000+0000", "100000"), 60),
    "UTC unmarked, beside a local Start Time": (
        injected("090000", "100000", TimezoneOffsetFromUTC="+0100"),
        60,
    ),
    "UTC unmarked, after the scan": (injected("160000", "100000"), 60),
    "a Start Time in UTC": (injected("100000+0100", "090000"), 60),
    "a Start Time with an offset": (injected(None, "090000+0000", TimezoneOffsetFromUTC="+0100"), 60),
    "a local offset, and no other": (injected("100000+0900"), 60),
    "injected before summer time began": (injected("090000+0100", TimezoneOffsetFromUTC="+0200"), 60),
    "a Stop Time that is blanked": (
        Exam(injected=datetime(2024, 3, 5, 7)).saying(edit=stopped("000000")),
        60,
    ),
    "an infusion that runs into the scan": (Exam().saying(edit=stopped("110000")), 60),
    "a frame reference time from midnight": (
        Exam(corrected_to="NONE").saying(FrameReferenceTime=39_660_000),
        60,
    ),
    "the same, corrected": (Exam().saying(FrameReferenceTime=39_660_000), 60),
    "a frame reference time from before the injection": (Exam().saying(FrameReferenceTime=5_400_000), 60),
    "a private time in UTC": (Exam().saying(edit=siemens("100000.5")), 60),
    "zirconium in UTC, on the day before": (
        replace(ZIRCONIUM, injected=datetime(2024, 3, 5, 8)).saying(
            RadiopharmaceuticalStartDateTime="20240304230000+0000", TimezoneOffsetFromUTC="+0900"
        ),
        5730,
    ),
}
#: Each with what its refusal says, and whether an option then settles it.
IN_DOUBT = {
    "START, but corrected to the injection": (TO_INJECTION, "to the injection, 60 min earlier", True),
    "the same, with no acquisition time": (TO_INJECTION.saying(AcquisitionTime=None), "60 min earlier", True),
    "the same, with no injection time": (TO_INJECTION.saying(**NO_INJECTION), "twice", False),
    "START, with a factor from the injection": (
        Exam().saying(DecayFactor=1.47),
        "to the injection, 60 min earlier",
        True,
    ),
    "START, but not corrected": (
        Exam(frames_s=(3600, 4800), corrected_to="NONE").saying(DecayCorrection="START", DecayFactor=1),
        "lists no DECY",
        True,
    ),
    "ADMIN, but corrected to the start": (
        Exam(has_factor=True).saying(DecayCorrection="ADMIN"),
        "factor is for the scan's start",
        True,
    ),
    "the same, with no injection time to show it": (
        Exam(has_factor=True).saying(DecayCorrection="ADMIN", **NO_INJECTION),
        "factor is for the scan's start",
        True,
    ),
    "ADMIN, but not corrected": (Exam(corrected_to="NONE").saying(DecayCorrection="ADMIN"), "no DECY", True),
    "a late frame with no injection time": (LATE.saying(**NO_INJECTION), "--injection-time", True),
    "the same, not corrected": (replace(LATE, corrected_to="NONE").saying(**NO_INJECTION), "missing", True),
    "the same, with only its frame times to show that it is late": (
        Exam(1800, (3600, 3600), "NONE").saying(**NO_INJECTION, SeriesTime=None),
        "--injection-time",
        True,
    ),
    "an early and a late start": (Exam(1800, (3600, 3600)).saying(**NO_INJECTION), "missing", True),
    "a frame from the injection that is not filed as dynamic": (Exam(0), "0 if it did", True),
    "the same, not corrected and its series time blanked": (
        Exam(0, corrected_to="NONE").saying(SeriesTime="000000", FrameReferenceTime=None),
        "never entered",
        True,
    ),
    "an injection time that is the scan's": (injected(None, "110000"), "never entered", True),
    "the same, less its first bed": (
        Exam(frames_s=(3720, 3840)).saying(**NO_INJECTION | {"RadiopharmaceuticalStartTime": "110000"}),
        "never entered",
        True,
    ),
    "no frame duration": (
        Exam(frames_s=(3750, 3900)).saying(SeriesTime="113000", ActualFrameDuration=None),
        "when the scan began",
        True,
    ),
    "a half-life in minutes": (Exam(300).saying(RadionuclideHalfLife=109.77), "in minutes", False),
    "zirconium without dates": (ZIRCONIUM.saying(RadiopharmaceuticalStartDateTime=None), "for days", True),
    "UTC, and no zone for the scan": (injected("090000+0000"), "120 min by .* or 60 min by", True),
    "UTC, and no zone, in Tokyo": (injected("010000+0000"), "600 min by .* or 60 min by .* 9 h", True),
    "UTC, and no zone, in Sydney": (injected("000000+0000"), "660 min after.*UTC", True),
    "UTC, and no zone, in Chicago": (injected("160000+0000"), "300 min before.*UTC", True),
    **{
        f"UTC, and no zone, for {name}": (
            exam.saying(**NO_INJECTION | {"RadiopharmaceuticalStartDateTime": "20240305090000+0000"}),
            "1 h ahead",
            True,
        )
        for name, exam in {
            "a dynamic scan": Exam(0).saying(SeriesType=["DYNAMIC", "IMAGE"]),
            "a late frame": Exam(0, (1200, 1200)),
            "FET at 20 minutes": Exam(1200).saying(Radiopharmaceutical="Fluoroethyltyrosine"),
        }.items()
    },
    "UTC in both fields": (
        injected("090000+0000", "090000", TimezoneOffsetFromUTC="+0100"),
        "120 min by its Start Time or 60 min by its Start DateTime",
        True,
    ),
    "UTC in both fields, and no zone": (injected("090000+0000", "090000"), "120 min .* or 60 min", True),
    "two times an hour apart": (injected("090000", "100000"), "60 min by .* or 120 min by", True),
    "both DateTimes an hour behind": (
        injected("090000", AcquisitionDateTime="20240305100000"),
        "120 min",
        True,
    ),
    "two zones for the scan": (
        injected("090000+0000", AcquisitionDateTime="20240305110000+0100", TimezoneOffsetFromUTC="+0200"),
        "60 min by .* or 0 min by",
        True,
    ),
    "GE's own injection time an hour later": (
        injected(None, "090000", **ge("110000")),
        "60 min by GE's",
        True,
    ),
    "an injection that stops an hour later": (
        injected("090000", edit=stopped("100030")),
        "60 min by its Stop Time",
        True,
    ),
    "an injection in UTC, after the scan": (injected("160000"), "300 min before", True),
}
#: The header allows the first frame or the injection, and the image is corrected to the injection.
UNPROVEN = {
    "no frame times": LATE.saying(FrameReferenceTime=None),
    "frame times of its own": LATE.saying(FrameReferenceTime=60_000),
    "a series time of its own": LATE.saying(SeriesTime="105000"),
}


@pytest.mark.parametrize("name", READ)
def test_a_header_that_settles_the_decay_gives_the_suv_and_the_uptake_time(tmp_path, name):
    exam, minutes = READ[name]
    suv, uptake_min = convert(exam.write(tmp_path / "pet"))
    np.testing.assert_allclose(suv, 4, rtol=2e-3)
    assert uptake_min == pytest.approx(minutes, abs=0.05)


@pytest.mark.parametrize("name", IN_DOUBT)
def test_a_doubt_is_named_and_its_remedy_gives_the_true_suv(tmp_path, name):
    exam, cause, has_option = IN_DOUBT[name]
    folder = exam.write(tmp_path / "pet")
    with pytest.raises(BadInput, match=cause):
        convert(folder)
    suv = after_each_remedy(exam, folder)
    assert suv == pytest.approx(np.full((2, 2, 2), 4), rel=2e-3) if has_option else suv is None


@pytest.mark.parametrize("exam", [*UNPROVEN.values(), TO_INJECTION], ids=[*UNPROVEN, "by its decay factor"])
def test_an_uptake_time_never_counts_decay_twice(tmp_path, exam):
    folder, minutes = exam.write(tmp_path / "pet"), exam.frames[0] / 60
    for supplied in ({}, {"uptake_min": minutes}):
        with pytest.raises(BadInput, match=rf"to the injection, {minutes:.0f} min earlier.*twice"):
            convert(folder, **supplied)
    for supplied in ({"uptake_min": 0}, {"decay_correction": "ADMIN"}):
        np.testing.assert_allclose(convert(folder, **supplied)[0], 4, rtol=1e-4)


@pytest.mark.parametrize("corrected_to", ["START", "NONE"])
@pytest.mark.parametrize("minutes", [3, 53])
def test_an_uptake_time_may_be_counted_to_the_scan_or_to_its_late_frame(tmp_path, corrected_to, minutes):
    suv, uptake_min = convert(
        Exam(180, (3180, 3180), corrected_to).write(tmp_path / "pet"), uptake_min=minutes
    )
    np.testing.assert_allclose(suv, 4, rtol=1e-4)
    assert uptake_min == pytest.approx(53)


def test_an_uptake_time_that_may_be_counted_to_either_is_refused(tmp_path):
    with pytest.raises(BadInput, match=r"50 min into its scan.*--injection-time.*10:50:00"):
        convert(LATE.saying(**NO_INJECTION).write(tmp_path / "pet"), uptake_min=50)


@pytest.mark.parametrize(
    "supplied",
    [
        {"injection_time": "25:00"},
        {"injection_time": "60"},
        {"injection_time": "2024-13-01T10:00"},
        {"injection_time": "9:10", "uptake_min": 60},
        {"decay_correction": "YES"},
        {"uptake_min": -1},
    ],
)
def test_a_mistyped_option_is_refused_by_its_name(supplied):
    with pytest.raises(BadInput, match=re.escape(next(iter(supplied)).replace("_", "-"))):
        Supplied(**supplied)


_LOSSES = (
    NO_INJECTION,
    {"RadiopharmaceuticalStartDateTime": None},
    {"RadiopharmaceuticalStartTime": None},
    {"SeriesTime": None},
    {"ActualFrameDuration": None},
    {"FrameReferenceTime": None},
)


@settings(max_examples=60)
@given(
    half_life_s=st.sampled_from([F18_S, RB82_S, N13_S, ZR89_S]),
    start=st.sampled_from([0, 0.03, 0.5, 1.1]),
    lag=st.sampled_from([0, 0.02, 0.45]),
    corrected_to=st.sampled_from(["START", "ADMIN", "NONE"]),
    has_factor=st.booleans(),
    minute=st.integers(1, 1439) | st.integers(1380, 1439),
    losses=st.lists(st.sampled_from(_LOSSES), max_size=2),
)
def test_whatever_a_header_loses_the_suv_is_right_or_refused(
    tmp_path_factory, half_life_s, start, lag, corrected_to, has_factor, minute, losses
):
    """`start` and `lag` are in half-lives."""
    lost = {name: None for loss in losses for name in loss}
    if {"SeriesTime", "FrameReferenceTime"} <= lost.keys() or half_life_s == ZR89_S:
        lag = 0  # nothing would be left to show it; and no scan lasts for hours
    start_s, frame_s = round(start * half_life_s), round(min(half_life_s / 20, 300))
    first_s = start_s + round(lag * half_life_s)
    when = datetime(2023, 12, 31) + timedelta(minutes=minute)
    exam = Exam(
        start_s, (first_s, first_s + frame_s), corrected_to, frame_s, half_life_s, when, has_factor, lost
    )
    suv = after_each_remedy(exam, exam.write(tmp_path_factory.mktemp("exam") / "pet"))
    assert lost or suv is not None
    assert suv is None or suv == pytest.approx(np.full((2, 2, 2), 4), rel=0.021)
