"""With which settings a scan is inverted."""

from dataclasses import replace

import numpy as np
import pytest

from petgate.models.physics.inversion import Solver
from petgate.models.physics.site import ImagingSite, fit_site, seems_timed
from petgate.models.training import Pair
from petgate.simulation.exam import simulate_exam
from petgate.tomography.reconstruction import SILENT, USUAL, Reconstruction, ScannerHeader
from petgate.tomography.scanner import Scanner

NAC, AC = Reconstruction(3, 8, 5), Reconstruction(3, 24, 5, tof_ps=550)
SITE = ImagingSite(NAC, AC, ("GE Discovery 690",), (False,))


@pytest.mark.parametrize(
    ("header", "nac", "ac"),
    [
        (SILENT, NAC, AC),
        (ScannerHeader("ge discovery-690", "VPHD 3i 8s", False), NAC, AC),
        (ScannerHeader("GE Discovery 690", "VPHD 2i"), replace(NAC, iterations=2), None),
        (ScannerHeader("GE Discovery ST", "OSEM 30s"), replace(USUAL, subsets=30), None),
        (ScannerHeader("GE Discovery 690", None, True), replace(USUAL, tof_ps=550), None),
    ],
)
def test_a_header_comes_first_and_the_site_fills_in_only_for_its_own_scanner(header, nac, ac):
    protocol = SITE.protocol(None, None, header, Solver())
    assert (protocol.nac, protocol.ac) == (nac, ac or nac)


def test_a_site_has_its_commonest_headers_settings_and_searches_only_what_they_leave_open():
    usual, rare = ScannerHeader("A", "3i 8s", False), ScannerHeader("B", "2i 21s 3mm TOF 214ps")
    ac = ScannerHeader("GE Discovery 690", "3i 24s", True)
    pairs = [Pair(None, None, None, nac_header=header, ac_header=ac) for header in (rare, usual, usual)]
    tried = []

    def misfit(some, site):
        tried.append((len(some), site.nac.iterations, site.nac.subsets))
        return abs(site.nac.filter_mm - 4.3)

    site = fit_site(pairs, misfit)
    assert site == ImagingSite(replace(NAC, filter_mm=4), replace(AC, filter_mm=4), ("A", "B"), (False, True))
    assert set(tried) == {(2, 3, 8)}


@pytest.mark.parametrize("tof_ps", [None, 380])
@pytest.mark.parametrize("patient", range(2))
def test_time_of_flight_shows_in_an_image_on_any_scale(tof_ps, patient):
    exam = simulate_exam((patient,), 1, Scanner(64, 8.25, 26.0, tof_ps=tof_ps))
    assert seems_timed(np.float32(10**patient) * exam.nac, exam.spacing_mm) == bool(tof_ps)
