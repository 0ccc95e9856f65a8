import cProfile
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import sympy

from mhdsl.ir.bounded import GaveUp, bounded

x = sympy.Symbol("x")


def forever():
    while True:
        try:
            sympy.Dummy()
        except Exception:
            continue


def test_an_answer_within_the_bound_is_returned():
    assert bounded(sympy.limit, sympy.sin(x) / x, x, 0, dir="-") == 1
    assert sys.getprofile() is None


def test_an_endless_routine_is_stopped_even_if_it_swallows_exceptions():
    with pytest.raises(GaveUp, match="forever found no answer in 1,000 steps"):
        bounded(forever, calls=1000)
    assert sys.getprofile() is None


def test_the_bound_holds_off_the_main_thread():
    with ThreadPoolExecutor(1) as pool, pytest.raises(GaveUp):
        pool.submit(bounded, forever, calls=1000).result()


def test_an_outer_bound_outlasts_inner_ones():
    def retry():
        while True:
            try:
                bounded(forever, calls=100)
            except GaveUp:
                sympy.Dummy()

    with pytest.raises(GaveUp, match="retry"):
        bounded(retry, calls=5000)


def test_a_finaliser_cannot_swallow_the_interruption():
    def finalise_then_work():
        weakref.finalize(set(), sympy.Dummy)
        sympy.Dummy()

    with pytest.raises(GaveUp):
        bounded(finalise_then_work, calls=0)


def test_tracers_and_profilers_are_left_in_place():
    tracer = sys.gettrace()
    with cProfile.Profile():
        profiler = sys.getprofile()
        with pytest.raises(GaveUp):
            bounded(forever, calls=100)
        assert sys.getprofile() is profiler
    assert sys.gettrace() is tracer
