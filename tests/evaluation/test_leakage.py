from dataclasses import replace

import phantoms

from petgate.evaluation.leakage import Overlap, Seen, find_overlap, sketch_study

TRAINED = [phantoms.study(patient, line=patient) for patient in (50, 51)]
SEEN = Seen.of([sketch_study(one) for one in TRAINED])


def overlap_of(*studies):
    return find_overlap([sketch_study(one) for one in studies], SEEN)


def test_new_patients_share_nothing():
    assert overlap_of(*phantoms.holdout(3, 2)) == Overlap((), (), ())


def test_another_visit_of_a_training_patient_is_found_in_any_letter_case():
    later = phantoms.study(50, visit=2, line=7)
    assert overlap_of(replace(later, scan=replace(later.scan, patient="p50"))) == Overlap((7,), (), ())


def test_a_renamed_and_rescaled_copy_is_found_by_its_content():
    copy = replace(phantoms.study(1, line=7), ac=TRAINED[0].ac.with_array(TRAINED[0].ac.array * 1.1))
    assert overlap_of(copy) == Overlap((), (7,), ())


def test_one_scan_under_two_names_is_not_two_patients():
    first = phantoms.study(1, line=2)
    assert overlap_of(first, replace(first, scan=replace(first.scan, patient="twin", line=3))).repeated == (
        3,
    )


def test_the_record_holds_no_id_and_differs_between_cohorts():
    assert "p50" not in SEEN.model_dump_json().lower()
    assert not set(Seen.of([sketch_study(TRAINED[0])]).patients) & set(SEEN.patients)
