"""A calling program's threads, forks and torch settings change no result."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch

from reverie.engine import load, train

BITS = np.random.default_rng(0).integers(2, size=(120, 12))
QUICK = {"epochs": 2, "threads": 1}


def test_threads_that_share_a_run_get_what_one_thread_would():
    path = train("rbm", BITS, **QUICK).path
    gappy = np.where(np.eye(12), np.nan, BITS[:12])

    def ask(run, seed):
        return run.sample(50, seed=seed), run.recall(gappy, seed=seed), run.score(BITS)

    alone = [ask(load(path), seed) for seed in range(12)]
    shared = load(path)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(lambda seed: ask(shared, seed), range(12))), alone)


def test_threads_that_each_train_get_what_one_thread_would():
    def weights(seed):
        return train("rbm", BITS, seed=seed, **QUICK).export()

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(weights, range(4))), list(map(weights, range(4))))


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
        assert torch.get_default_dtype() == dtype
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "mode",
    [
        lambda: default_dtype(torch.float64),
        lambda: default_dtype(torch.bfloat16),
        lambda: torch.device("meta"),
        lambda: torch.autocast("cpu"),
        torch.no_grad,
        torch.inference_mode,
    ],
    ids=["float64", "bfloat16", "meta", "autocast", "no_grad", "inference_mode"],
)
def test_the_callers_torch_settings_change_nothing(mode):
    def results():
        rbm = train("rbm", BITS, **QUICK)
        rnn = train("rnn", np.sin(np.arange(200) / 4), settings={"model.hidden": 4}, **QUICK)
        return rbm.sample(5), rbm.evaluate().metrics, rnn.forecast(3)

    usual = results()
    with mode():
        np.testing.assert_equal(results(), usual)


PRELUDE = """
import multiprocessing, numpy as np
from reverie.engine import ReverieError, train

def work(threads):
    bits = np.random.default_rng(0).integers(2, size=(300, 200))
    run = train("rbm", bits, epochs=1, threads=threads, settings={"model.ais_chains": 0})
    return run.sample(300, steps=2).shape
"""
FORKS = """
def in_a_child():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(work, [2]).get(100)

print(work(2) == in_a_child())
import polars
try:
    in_a_child()
except ReverieError as error:
    print("spawn" in str(error))
"""
THREADS = """
from concurrent.futures import ThreadPoolExecutor
print(set(ThreadPoolExecutor(2).map(work, [2] * 4)))
"""


def printed(code, **variables):
    env = os.environ | {"OMP_NUM_THREADS": "2"} | variables
    return subprocess.check_output([sys.executable, "-c", PRELUDE + code], env=env, text=True, timeout=300)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_forked_child_trains_and_answers_or_says_to_use_spawn():
    assert printed(FORKS).split() == ["True", "True"]


def test_threads_train_side_by_side_whatever_pool_numba_would_choose():
    assert printed(THREADS, NUMBA_THREADING_LAYER="workqueue") == "{(300, 200)}\n"
