import json

import nibabel as nib
import numpy as np
import pytest
import typer
from dicom_files import NAC, write_ct, write_pet
from typer.testing import CliRunner

from petgate.cli.scans import convert
from petgate.errors import BadInput
from petgate.imaging.read import read_pet

HOTTEST_BQML, HOTTEST_SUV = 579, 579 / 2500


@pytest.fixture
def run(tmp_path):
    app = typer.Typer()
    app.command()(convert)

    def run(*options):
        out = tmp_path / "out" / "pét 1.nii.gz"
        done = CliRunner().invoke(app, [str(tmp_path / "in"), str(out), *options], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return nib.load(out).get_fdata().max(), (out.parent / "pét 1.json").read_text(), done.output

    return run


@pytest.mark.parametrize("stored", [{}, {"Units": "GML", "RescaleSlope": 0.0004}])
@pytest.mark.parametrize(
    ("options", "hottest"),
    [
        ((), HOTTEST_SUV),
        (("--units", "bqml"), HOTTEST_BQML),
        (("--units", "SUL"), HOTTEST_SUV * 43.106 / 70),
        (("--units", "sul", "--formula", "james"), HOTTEST_SUV * 48.263 / 70),
    ],
)
def test_each_unit_from_activity_and_from_suv(tmp_path, run, stored, options, hottest):
    write_pet(tmp_path / "in", **stored)
    assert run(*options)[0] == pytest.approx(hottest, rel=1e-4)


@pytest.mark.parametrize("units", ["sul", "bqml"])
def test_another_unit_is_never_read_back_as_suvbw(tmp_path, run, units):
    write_pet(tmp_path / "in")
    run("--units", units)
    with pytest.raises(BadInput, match=f"in {units.upper()}, not SUVbw"):
        read_pet(tmp_path / "out" / "pét 1.nii.gz")


def test_the_sidecar_gives_the_factor_and_nobody_away(tmp_path, run):
    write_pet(tmp_path / "in", PatientWeight=70_000, SeriesDescription="Müller HOSP-48213")
    _, sidecar, printed = run()
    record = json.loads(sidecar)
    assert (record["factor"], record["dose_left"], record["uptake_min"]) == pytest.approx((0.0004, 0.5, 110))
    assert (record["weight_kg"], record["origins"]["weight_kg"]) == (70, "header, in g")
    everything = sidecar + printed.replace(str(tmp_path), "")
    assert not [word for word in ("ller", "48213", "2024", "1961", "1.2.3", "0910") if word in everything]


def test_options_supply_what_the_header_lacks(tmp_path, run):
    lacking = ("PatientSize", "PatientSex", "RadionuclideTotalDose", "RadiopharmaceuticalStartTime")
    write_pet(tmp_path / "in", PatientWeight=0, **dict.fromkeys(lacking))
    options = ["--units", "sul"]
    for option, value in {
        "--weight-kg": 80,
        "--dose-mbq": 400,
        "--uptake-min": 110,
        "--sex": "m",
        "--height-cm": 180,
    }.items():
        with pytest.raises(BadInput, match=option):
            run(*options)
        assert not (tmp_path / "out").exists()
        options += [option, str(value)]
    assert run(*options)[0] == pytest.approx(HOTTEST_SUV * 61.731 / 80, rel=1e-4)


@pytest.mark.parametrize(
    ("tags", "options", "cause"),
    [
        ({}, ("--height-cm", "1.8"), "implausible"),
        ({}, ("--dose-mbq", "350000000"), "implausible"),
        ({}, ("--weight-kg", "nan"), "implausible"),
        ({}, ("--uptake-min", "3600"), "half-lives"),
        ({}, ("--sex", "x"), "neither"),
        ({}, ("--series", "2"), "no choice 2"),
        ({"Units": "GML"}, ("--weight-kg", "90"), "stored as SUV"),
        (NAC, ("--units", "bqml"), "PROPCNTS"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(tmp_path, run, tags, options, cause):
    write_pet(tmp_path / "in", **tags)
    with pytest.raises(BadInput, match=cause):
        run(*options)


def test_a_mixed_folder_gives_its_corrected_pet_or_the_listed_choice(tmp_path, run):
    write_ct(tmp_path / "in" / "a")
    write_pet(tmp_path / "in" / "b", RescaleSlope=0.1, NumberOfSlices=8, **NAC)
    write_pet(tmp_path / "in" / "c")
    assert run()[0] == pytest.approx(HOTTEST_SUV)
    write_pet(tmp_path / "in" / "d", RescaleSlope=2)
    with pytest.raises(BadInput, match="4: corrected PET"):
        run()
    assert run("--series", "4")[0] == pytest.approx(2 * HOTTEST_SUV)
    assert run("--series", "1")[0] == np.float32(579 - 1024)
    printed = run("--series", "2")[2]
    assert "is not corrected" in printed
    assert "2 more slices" in printed


def test_another_tools_sidecar_is_not_overwritten(tmp_path, run):
    write_pet(tmp_path / "in")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "pét 1.json").write_text("{}")
    with pytest.raises(BadInput, match="is not an earlier output of `petgate convert`"):
        run()
