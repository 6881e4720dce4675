import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wattbook as wb
from wattbook import cooling, power
from wattbook.core import hardware
from wattbook.core.servers import CURVES

LOADS = np.linspace(0, 1, 41)


def test_curves_against_closed_forms():
    assert power.linear(0.25, 100, 300) == 150
    assert list(power.fan(np.array([0, 0.5, 1]), 100, 300)) == pytest.approx([100, 300 - 200 * 0.5**1.4, 300])
    assert power.polynomial(LOADS, [5, 4, -3, 2]) == pytest.approx(np.polyval([2, -3, 4, 5], LOADS))
    assert power.table(LOADS, [0, 0.1, 1], [50, 90, 80]) == pytest.approx(
        np.interp(LOADS, [0, 0.1, 1], [50, 90, 80])
    )


def test_cooling_at_100_kw():
    assert cooling.hybrid(100e3) == pytest.approx(18460.4, abs=0.05)
    assert cooling.optimal_split(100e3) * 100 == pytest.approx(11.547, abs=5e-4)
    assert (cooling.outside_air(100e3), cooling.chiller(100e3)) == pytest.approx((500e3, 20e3))
    assert (cooling.air_handler(), cooling.constant_pue(100.0, 1.5)) == pytest.approx((962.488, 50))


@given(st.floats(0, 1e6), st.floats(1e-6, 1e-1), st.floats(1, 10))
def test_no_split_beats_the_optimal_one(watts, k, cop):
    assert cooling.hybrid(watts, k, cop) <= cooling.split(watts, LOADS, k, cop).min() * (1 + 1e-12) + 1e-12


def test_the_same_functions_run_compiled():
    def total(loads):
        return cooling.hybrid(100 * power.fan(loads, 100.0, 300.0))

    assert numba.njit(total)(LOADS) == pytest.approx(total(LOADS))


@pytest.mark.parametrize("curve", CURVES)
def test_a_named_curve_is_the_same_for_python_and_for_kernels(curve):
    cluster = wb.read_cluster(
        {"servers": [{"count": 1, "cores": 1, "idle_w": 90, "peak_w": 300, "curve": curve}]}
    )
    arrays = cluster.hardware()
    for_kernels = [hardware.curve_w(arrays.servers[0], load, arrays.curves) for load in LOADS]
    assert cluster.servers[0].power_w(LOADS) == pytest.approx(for_kernels)
