"""Does as many turns of work as each line of input says, and answers with an empty line.

usage: bursts.py json|deep
"""

import json
import sys

document = [{"id": n, "name": f"item {n}", "tags": ["a", "b"], "size": {"x": n / 3, "y": None}} for n in range(200)]


def convert():
    json.loads(json.dumps(document))


def level_0():
    for _ in range(5000):
        pass


# With the module's frame and the loop's, these make 20. Each has code of its own.
for level in range(1, 19):
    exec(f"def level_{level}(): level_{level - 1}()")

work = convert if sys.argv[1] == "json" else level_18
for line in sys.stdin:
    for _ in range(int(line)):
        work()
    print(flush=True)
