"""Runs each contender in a fresh process, one after another, and records the results."""

import concurrent.futures
import json
import multiprocessing
import os
import pathlib
import re
import resource
import statistics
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


def median_seconds(function, budget=4.0):
    """After one call to warm up, the median of the calls that fit the budget: two at least."""
    function()
    times = []
    while len(times) < 2 or sum(times) < budget:
        times.append(timed(function)[1])
    return statistics.median(times)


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
