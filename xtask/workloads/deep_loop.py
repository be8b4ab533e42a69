"""Counts for argv[1] seconds under 20 Python frames, then prints how far it got and its CPU time."""

import os
import sys
import time


def count():
    turns, end = 0, time.monotonic() + float(sys.argv[1])
    while time.monotonic() < end:
        for _ in range(5000):
            pass
        turns += 1
    return turns


# With the module's frame and the loop's, these make 20. Each has code of its own.
level_0 = count
for level in range(1, 19):
    exec(f"def level_{level}(): return level_{level - 1}()")

print(f"turns {level_18()}\ncpu_seconds {time.process_time()}", flush=True)
os._exit(0)
