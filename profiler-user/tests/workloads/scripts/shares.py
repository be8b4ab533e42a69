# Three functions with known shares of the time. A line that ends in a function's name is where it spends that.
import sys
import time

spent = {"light": 0, "total": 0, "größe": 0}


def light(count):
    while count: count -= 1  # light


class Cart:
    @staticmethod
    def helper():
        pass

    def total(self, count):
        self.helper()

        while count: count -= 1  # total
        return count


def outer(count):
    def größe(count):
        while count: count -= 1  # größe

    größe(count)  # calls größe


def timed(name, function, milliseconds):
    start = time.thread_time_ns()
    while time.thread_time_ns() < start + milliseconds * 1e6:
        function(30000)  # calls light
    spent[name] += time.thread_time_ns() - start


print("ready", flush=True)
sys.stdin.readline()
for _ in range(4):
    timed("light", light, 60)
    timed("total", Cart().total, 150)
    timed("größe", outer, 90)
for name, ns in spent.items():
    print(name, ns)
