"""Runs each contender in a fresh process, one after another, and records the results."""

import concurrent.futures
import json
import multiprocessing
import os
import pathlib
import re
import resource
import statistics
import subprocess
import sys
import time

import tfadv  # noqa: F401  (turns oneDNN on for every TensorFlow contender, peers included)

RESULTS = pathlib.Path(__file__).parent / "results"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def _measured(function, args):
    result = function(*args)
    return result, round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def isolated(function, *args):
    """The function's result, and the process's peak memory in MB."""
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_measured, function, args).result()


def timed(function, *args, **kwargs):
    began = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - began


def python(*arguments, quiet=True):
    """The seconds that a whole process takes."""
    return timed(subprocess.run, [sys.executable, *arguments], capture_output=quiet, check=True)[1]


def command(*flags, quiet=True):
    return python("-m", "tfadv", *flags, quiet=quiet)


def median_seconds(function, budget=4.0, prepare=None):
    """After one call to warm up, the median of the calls that fit the budget: two at least.

    `prepare` makes each call's argument, and is not timed.
    """
    times = []
    while len(times) < 3 or sum(times[1:]) < budget:
        arguments = [prepare()] if prepare else []
        times.append(timed(function, *arguments)[1])
    return statistics.median(times[1:])


def machine():
    text = pathlib.Path("/proc/cpuinfo").read_text()
    features = sorted({"avx2", "avx512f", "avx512_bf16", "amx_bf16"} & set(text.split()))
    name = re.search(r"model name\s*: (.*)", text)
    return {"cpu": name and name[1], "cores": len(os.sched_getaffinity(0)), "features": features}


def record(name, rows):
    RESULTS.mkdir(exist_ok=True)
    content = {"machine": machine(), "rows": rows}
    (RESULTS / f"{name}.json").write_text(json.dumps(content, indent=1) + "\n")


def show(row):
    cells = (f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in row.items())
    print("  ".join(cells), flush=True)
    return row
