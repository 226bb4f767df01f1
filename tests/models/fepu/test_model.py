"""A small model, trained on simulated patients, on scans that it has not seen."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from petgate import hashing
from petgate.errors import BadInput
from petgate.imaging.labels import ORGANS, SUSPECT, Label
from petgate.imaging.read import read_ct, read_pet
from petgate.imaging.volume import Volume
from petgate.models.fepu.classifier import Classification
from petgate.models.fepu.findings import Readout, read_out
from petgate.models.fepu.images import prepare
from petgate.models.fepu.kind import FepuRecipe
from petgate.models.fepu.model import NoThreshold, load_fepu, save_fepu
from petgate.models.fepu.regions import Truth
from petgate.models.fepu.training import TrainingScan, choose_atlases, train_fepu
from petgate.models.stored import StoredModel
from petgate.simulation.exam import simulate_exam
from petgate.tomography.scanner import Scanner

SMOKE, DEMO = Scanner(48, 11.0, 12.0), Scanner(96, 5.5, 6.5)
RECIPE = FepuRecipe(atlases=3, words=30, costs=(30,), gammas=(1.5,))


def volume(exam, array):
    return Volume(array, np.diag([*exam.spacing_mm, 1.0]))


def case(number, scanner):
    exam = simulate_exam((5, number), 1, scanner)
    images = prepare(volume(exam, exam.ac), volume(exam, exam.ct))
    organs = exam.organs[images.box]
    return TrainingScan(number, images, organs, Truth.of(None, organs, exam.lesions[images.box]))


def trained(cases, folder):
    folder.mkdir()
    save_fepu(train_fepu(cases, choose_atlases(cases, RECIPE.atlases), RECIPE, seed=0)[0], folder)
    return folder


@pytest.fixture(scope="module")
def model(built_once):
    return load_fepu(
        built_once("fepu model", lambda folder: trained([case(n, DEMO) for n in range(8)], folder))
    )


@pytest.fixture(scope="module")
def exam():
    return simulate_exam((3,), 1, DEMO)


def label(model, exam, pet=None, with_ct=True, slices=slice(None), threshold_suv=None):
    pet = (exam.ac if pet is None else pet)[:, :, slices]
    images = prepare(volume(exam, pet), volume(exam, exam.ct[:, :, slices]) if with_ct else None)
    return model.label(images, threshold_suv)


def liver_top(exam):
    return np.nonzero(exam.organs == 7)[2].max()


@pytest.mark.parametrize("with_ct", [True, False])
def test_organs_and_lesions_get_their_labels_from_a_sphere_in_the_liver(model, exam, with_ct):
    labelling = label(model, exam, with_ct=with_ct)
    labels, reference, box = (
        labelling.paint(exam.ac.shape),
        labelling.survey.reference,
        labelling.survey.images.box,
    )
    sphere = exam.ac[box][reference.voxels]
    assert (exam.organs[box][reference.voxels] == 7).all()
    assert sphere.size * np.prod(exam.spacing_mm) / 1000 == pytest.approx(14.1, rel=0.15)
    assert reference.threshold_suv == pytest.approx(1.5 * sphere.mean() + 2 * sphere.std(ddof=1))
    for organ in ORGANS:
        found = labels[(exam.organs == organ) & (exam.lesions == 0) & (labels > 0)]
        assert found.size < 5 or np.bincount(found).argmax() == organ  # under 1 mL is noise in a cold heart
    assert np.isin(labels[(exam.lesions > 0) & (labels > 0)], SUSPECT).mean() > 0.9
    assert np.array_equal(labels == Label.BONE, (labels > 0) & (exam.ct > 150) & with_ct)


def test_labels_do_not_depend_on_the_unit_of_uptake(model, exam):
    suv, half = (label(model, exam, exam.ac * np.float32(k), False).paint(exam.ac.shape) for k in (1, 0.5))
    assert (suv == half)[suv > 0].mean() > 0.995


def test_the_tumour_volume_leaves_out_organs_and_the_skull_around_the_brain(model, exam):
    labelling = label(model, exam)
    findings = read_out(labelling, volume(exam, exam.ac), 0.75, Readout(0))
    labels = findings.labels
    by_brain = ndimage.binary_dilation(exam.organs == 2, iterations=3)
    assert (labels[by_brain] == Label.BONE).sum() > 100
    suspect = np.isin(labels, SUSPECT) & ~by_brain
    voxel_ml = np.prod(exam.spacing_mm) / 1000
    expected = suspect.sum() * voxel_ml, exam.ac[suspect].sum() * voxel_ml
    assert (findings.total("volume_ml"), findings.total("tlg")) == pytest.approx(expected, rel=0.05)
    hottest = max(findings.rows, key=lambda finding: finding.suvmax)
    place_mm = np.multiply(np.unravel_index(exam.ac.argmax(), exam.ac.shape), exam.spacing_mm)
    assert (hottest.x_mm, hottest.y_mm, hottest.z_mm) == pytest.approx(place_mm)
    assert hottest.sulpeak == pytest.approx(0.75 * hottest.suvpeak)


def test_a_doubtful_organ_stays_other_and_is_flagged(model, exam):
    timid = replace(model, classifier=replace(model.classifier, least_probability=1.1))
    findings = read_out(label(timid, exam, with_ct=False), volume(exam, exam.ac), None, Readout()).rows
    assert {finding.label for finding in findings} == {"other"}
    assert "doubtful: may be brain" in {finding.flag for finding in findings}


@pytest.mark.parametrize("liver", ["riddled", "all hot", "out of view"])
def test_without_a_healthy_liver_the_threshold_is_from_the_aorta(model, exam, liver):
    pet, inside = exam.ac.copy(), exam.organs == 7
    if liver == "riddled":
        pet[inside & (np.indices(pet.shape) // 3 % 2 == 0).all(axis=0)] = 14
    if liver == "all hot":
        pet[inside] *= 3
    slices = slice(liver_top(exam) - 2 if liver == "out of view" else None, None)
    survey = label(model, exam, pet, slices=slices).survey
    blood = survey.images.pet[survey.reference.voxels]
    assert survey.reference.site == "aorta"
    assert survey.reference.threshold_suv == pytest.approx(2 * blood.mean() + 2 * blood.std(ddof=1))
    assert np.abs(survey.images.ct[survey.reference.voxels] - 42).max() < 40
    assert blood.mean() / np.median(exam.ac[inside]) == pytest.approx(1.6 / 2.2, abs=0.17)


def test_a_scan_with_no_reference_is_refused_unless_given_a_threshold(model, exam):
    with pytest.raises(NoThreshold, match="without a CT"):
        label(model, exam, with_ct=False, slices=slice(liver_top(exam) - 2, None))
    legs = slice(0, 18)
    with pytest.raises(NoThreshold, match="no chest or abdomen"):
        label(model, exam, slices=legs)
    assert {d.label for d in label(model, exam, slices=legs, threshold_suv=1.3).classifications} <= set(
        SUSPECT
    )
    with pytest.raises(NoThreshold, match="too low"):
        label(model, exam, with_ct=False, threshold_suv=0.3)


def ball(image, spacing_mm, centre, radius_mm, suv):
    offsets_mm = (np.moveaxis(np.indices(image.shape), 0, -1) - centre) * spacing_mm
    inside = np.linalg.norm(offsets_mm, axis=-1) <= radius_mm
    return np.where(inside, np.float32(suv), image), inside


class Credulous:
    """A classifier that gives every region one label."""

    def __init__(self, label):
        self.label = label

    def decide(self, features):
        return [Classification(self.label, 0.99)] * len(features.position_mm)


def test_a_solid_mass_is_never_the_heart(model, exam):
    pet, mass = ball(exam.ac, exam.spacing_mm, np.argwhere(exam.organs == 4).mean(axis=0), 38, 14)
    labels = label(replace(model, classifier=Credulous(Label.HEART)), exam, pet, False).paint(pet.shape)
    assert np.mean(labels[mass] == Label.OTHER) > 0.9


def test_a_node_at_the_top_of_a_scan_without_a_brain_is_not_the_brain(model, exam):
    top = np.nonzero(exam.organs == 2)[2].min() - 4
    pet, node = ball(
        exam.ac, exam.spacing_mm, (*np.argwhere(exam.organs[:, :, top]).mean(axis=0), top - 1), 14, 10
    )
    credulous = replace(model, classifier=Credulous(Label.BRAIN))
    hot = np.where(node | (pet < 3), pet, 3)
    labels = label(credulous, exam, hot, False, slice(top)).paint(pet[:, :, :top].shape)
    assert set(labels[node[:, :, :top]]) == {Label.OTHER}


def test_a_liver_that_is_hot_throughout_gives_no_threshold_without_a_ct(model, exam):
    with pytest.raises(NoThreshold, match="no healthy liver"):
        label(model, exam, np.where(exam.organs == 7, 3 * exam.ac, exam.ac), with_ct=False)


def test_no_liver_is_found_in_a_real_pelvis(model, real_data):
    pet = read_pet(real_data("sts-001") / "PET_AC")
    with pytest.raises(NoThreshold, match="no chest or abdomen"):
        model.label(prepare(pet.with_array(pet.array[:, :, :110])))


def test_an_organ_next_door_does_not_raise_a_suspect_regions_peak(model, real_data):
    pet = read_pet(real_data("sts-001") / "PET_AC")
    findings = read_out(model.label(prepare(pet)), pet, None, Readout()).rows
    assert all(one.suvpeak < one.suvmax for one in findings if one.flag == "touches bladder")
    sure = [one for one in findings if not one.flag.startswith("doubtful")]
    assert max(sure, key=lambda one: one.suvpeak * one.in_tumour_volume).suvpeak < 12


def test_a_ct_of_another_range_or_unit_is_bad_input(exam):
    pet = volume(exam, exam.ac)
    with pytest.raises(BadInput, match="covers only"):
        prepare(pet, volume(exam, exam.ct[:, :, :60]))
    with pytest.raises(BadInput, match="Hounsfield"):
        prepare(pet, volume(exam, exam.ct + 1024))


def test_one_seed_gives_the_same_bytes_and_a_damaged_model_is_bad_input(tmp_path):
    cases = [case(number, SMOKE) for number in range(2)]
    first, second = (trained(cases, tmp_path / name) for name in "ab")
    assert hashing.of_path(first) == hashing.of_path(second)
    (first / "arrays.safetensors").write_bytes(b"cut short")
    with pytest.raises(BadInput, match="damaged"):
        StoredModel.open(first, "fepu", "fepu/1", None).load()
    with pytest.raises(BadInput, match="whole liver"):
        choose_atlases([replace(cases[0], organs=np.minimum(cases[0].organs, 6))], 3)


def test_an_atlas_ends_below_the_head():
    patient = case(0, SMOKE)
    head = np.zeros_like(patient.images.pet)
    head[:, :, np.nonzero(patient.organs == 3)[2].max() + 3 :] = 0.01
    changed = replace(patient, images=replace(patient.images, ct=patient.images.ct + 1e5 * head))
    first, second = (choose_atlases([one], 1)[0] for one in (patient, changed))
    np.testing.assert_array_equal(first.likeness, second.likeness)


def test_on_a_real_pet_alone_the_organs_are_found_and_the_sarcoma_is_other(model, real_data):
    pet = read_pet(real_data("sts-001") / "PET_AC")
    labels = model.label(prepare(pet)).paint(pet.array.shape)
    # Heart, left kidney, right kidney, bladder and thigh, model-labelled from a projection.
    boxes = (
        np.s_[:, :, 165:195],
        np.s_[:55, :, 112:145],
        np.s_[72:, :, 112:145],
        np.s_[:, :, 55:68],
        np.s_[..., :45],
    )
    assert [np.bincount(labels[box][labels[box] > 0]).argmax() for box in boxes] == [4, 5, 6, 8, 1]


def test_on_a_real_pet_ct_the_lung_tumours_are_other(model, real_data):
    folder = real_data("acrin-042")
    pet = read_pet(folder / "PET_AC")
    labelling = model.label(prepare(pet, read_ct(folder / "CT")))
    tumours = np.s_[66:, :, 62:88]
    assert set(labelling.paint(pet.array.shape)[tumours][pet.array[tumours] > 8]) <= set(SUSPECT)
    assert labelling.survey.reference.mean_suv == pytest.approx(1.75, abs=0.15)
