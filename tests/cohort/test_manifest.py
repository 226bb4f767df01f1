from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from petgate.cohort.manifest import (
    Scan,
    evidence_sha256,
    in_time_order,
    parse_cohort,
    read_cohort,
    visits_by_patient,
    write_cohort,
)
from petgate.errors import BadInput

CLEAN = "patient,visit,split,ac,sex,weight_kg\n007,1,holdout,a/b.nii,F,70.5\nNA,1,train,c.nii,,\n"


def read(folder, text):
    (folder / "cohort.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return [replace(scan, line=0) for scan in read_cohort(folder / "cohort.csv").scans]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("70.5", "70,5"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("70.5", '"70,5"'),
        CLEAN.replace(",1,", ",1.0,"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Patient\nOur cohort, 2025,,\n\n" + CLEAN,
        CLEAN.replace("\n", "\n,,,,,\n\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("patient", "Patient")
        .replace("weight_kg", "Weight (kg)")
        .replace("holdout", "Hold-out"),
        CLEAN.replace(",F,", ",female,").replace("c.nii,,", "c.nii,NA,n/a").replace("a/b", "a\\b"),
    ],
)
def test_a_table_as_spreadsheets_save_it_gives_the_clean_result(tmp_path, text):
    assert read(tmp_path, text) == [
        Scan("007", "1", "holdout", ac=tmp_path / "a/b.nii", sex="F", weight_kg=70.5),
        Scan("NA", "1", "train", ac=tmp_path / "c.nii"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no line names a column 'patient'"),
        ("patient,ac\n", "no scans"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("70.5", "70,5"), "line 2 has more cells"),
        (CLEAN.replace("70.5", "70500"), "line 2: weight_kg is 70500"),
        (CLEAN.replace("train", "test"), "line 3: split is 'test'"),
        (CLEAN.replace("train", ""), "line 3: there is no split"),
        (CLEAN.replace("sex", "AC"), "ac appears twice"),
        (CLEAN.replace("a/b.nii", '"a/b.nii'), "not a CSV table"),
        ("patient,day\na,1.234\n", "may be 1.234 or 1234"),
        ("patient,day\na,01/02/2024\n", "not a number"),
        ("patient,visit\na,01/02/2024\na,02/01/2024\n", "whether day or month comes first"),
        ("patient,visit\nab,1\nAB,1\n", "same patient and visit as line 2"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(BadInput, match=rf"cohort\.csv: .*{cause}"):
        read(tmp_path, text)


def test_every_bad_cell_is_found_at_once(tmp_path):
    (tmp_path / "c.csv").write_text("patient,sex,height_cm\na,X,1.8\n,F,170\n")
    assert [problem.line for problem in parse_cohort(tmp_path / "c.csv")[1]] == [2, 2, 3]


@given(st.text("=+-@'\",;<>b1 é", min_size=1).filter(lambda text: text == text.strip()))
def test_any_id_reads_back_as_written_and_is_never_a_formula(tmp_path_factory, patient):
    path = tmp_path_factory.mktemp("ids") / "cohort.csv"
    write_cohort(path, [Scan(patient, day=-3)])
    assert read_cohort(path).scans == (Scan(patient, day=-3, line=2),)
    assert path.read_text().splitlines()[1].lstrip('"')[0] not in "=+-@"


@pytest.mark.parametrize(
    ("visits", "expected"),
    [
        ([("10", None), ("2", None)], ["2", "10"]),
        ([("v10", None), ("V2", None)], ["V2", "v10"]),
        ([("1", 30), ("2", 0)], ["2", "1"]),
        ([("2", 5), ("1", 5), ("3", 0)], ["3", "1", "2"]),
        ([("start", None), ("end", None)], None),
        ([("start", 0), ("end", None)], None),
        ([("start", 5), ("end", 5)], None),
        ([("1", None), ("01", None)], None),
        ([("1", 90), ("2", 0), ("3", None)], None),
        *(
            ([(later, None), (earlier, None)], [earlier, later])
            for earlier, later in [
                ("2024-03-01", "2024-09-01"),
                ("09.03.2024", "01.09.2024"),
                ("12/31/23", "1/15/24"),
                ("31/12/2023", "15/01/2024"),
                ("9-Mar-24", "1-Apr-24"),
            ]
        ),
    ],
)
def test_visits_are_ordered_by_day_then_name_and_never_by_row(visits, expected):
    scans = [Scan("a", visit, day=day) for visit, day in visits]
    ordered = in_time_order(scans)
    assert (ordered and [scan.visit for scan in ordered]) == expected
    assert visits_by_patient(scans) == visits_by_patient(scans[::-1])


@pytest.mark.parametrize(
    ("cell", "years"),
    [
        ("63", 63),
        ("63,5", 63.5),
        ("063Y", 63),
        ("63 years", 63),
        ("18M", 1.5),
        (">89", 90),
        ("90+", 90),
        ("0", 0),
    ],
)
@pytest.mark.parametrize("heading", ["age", "Age (years)"])
def test_an_age_is_read_as_people_and_dicom_write_it(tmp_path, heading, cell, years):
    (tmp_path / "cohort.csv").write_text(f"patient;{heading}\na;{cell}\n")
    assert read_cohort(tmp_path / "cohort.csv").scans[0].age == years


@pytest.mark.parametrize("cell", ["60-69", "adult", "65+", "756"])
def test_a_table_with_its_own_notes_on_age_opens_and_keeps_them_and_its_hash(tmp_path, cell):
    path = tmp_path / "cohort.csv"
    path.write_text(f"patient,age,Age (years)\na,{cell},1\nb,50,2\n")
    first, second = read_cohort(path).scans
    assert (first.age, second.age) == (None, 50)
    assert evidence_sha256([first, second]) == evidence_sha256([Scan("a"), Scan("b")])
    write_cohort(path, [first, second])
    assert f",{cell},,,1\n" in path.read_text()
