"""Computes in Python and in its C modules, for as many milliseconds of CPU time as are given."""

import json
import sys
import time


def inner(seed):
    for i in range(2000):
        seed = (seed * 31 + i) % 1000003
    return seed


def library(seed):
    return len(json.loads(json.dumps(sorted(f"word {seed * i % 97}" for i in range(100)))))


def outer(milliseconds):
    seed, end = 1, time.process_time() + milliseconds / 1000
    while time.process_time() < end:
        seed = inner(seed) + library(seed)


outer(int(sys.argv[1]))
