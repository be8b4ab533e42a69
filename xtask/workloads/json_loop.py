"""Encodes and decodes JSON for argv[1] seconds, then prints its CPU time and the time of day."""

import json
import os
import sys
import time

document = [{"id": n, "name": f"item {n}", "tags": ["a", "b"], "size": {"x": n / 3, "y": None}} for n in range(200)]
print("looping", flush=True)
end = time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    json.loads(json.dumps(document))
print(f"\ncpu_seconds {time.process_time()}\nended {time.time()}", flush=True)
if "linger" in sys.argv:
    time.sleep(15)
os._exit(0)
