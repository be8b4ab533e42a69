# Does one kind of work for each argument, once it has read a line.
import asyncio
import ctypes
import gc
import os
import sys
import threading
import time


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(2000):
            pass


def compare(left, right):
    spin(0.01)
    return 0


def callback():
    comparer = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
    ctypes.CDLL(None).qsort((ctypes.c_int * 12)(), 12, 4, comparer)


def element(value):
    spin(0.02)
    return 0.0


def with_numpy():
    import numpy

    numpy.frompyfunc(element, 1, 1)(numpy.zeros(10))
    # numpy's random numbers are written in Cython, and this calls back into the list.
    class Deck(list):
        def __setitem__(self, index, card):
            spin(0.01)

    numpy.random.shuffle(Deck(range(12)))


def numbers():
    while True:
        spin(0.1)
        yield


def first_resumer(generator):
    next(generator)


def second_resumer(generator):
    for _ in generator:
        break


async def fetch():
    await asyncio.sleep(0)
    spin(0.1)


async def handle():
    await fetch()


def generators():
    generator = numbers()
    first_resumer(generator)
    second_resumer(generator)
    asyncio.run(handle())


def reuse():
    """Each function is freed before the next is made, and so takes its place. An odd one has a caller of its own."""

    def call_even(function):
        function()

    def call_odd(function):
        function()

    addresses = set()
    for number in range(60):
        scope = {"spin": spin}
        exec(compile(f"def made_{number:02}(): spin(0.005)", f"<made {number:02}>", "exec"), scope)
        addresses.add(id(scope[f"made_{number:02}"].__code__))
        (call_odd if number % 2 else call_even)(scope[f"made_{number:02}"])
        scope.clear()
        # A free-threaded build frees code only here.
        gc.collect()
    print("addresses", len(addresses))


def reuse_interpreters():
    """The same, with each function in a new interpreter, which takes the place of the last."""
    interpreters = __import__("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")

    def call_even(*arguments):
        interpreters.run_string(*arguments)

    def call_odd(*arguments):
        interpreters.run_string(*arguments)

    for number in range(60):
        made = f"def made_{number:02}():\n end = thread_time() + 0.005\n while thread_time() < end: pass"
        source = f"from time import thread_time\nexec(compile({made!r}, '<made {number:02}>', 'exec'))\nmade_{number:02}()"
        interpreter = interpreters.create()
        (call_odd if number % 2 else call_even)(interpreter, source)
        interpreters.destroy(interpreter)


def hog(stop):
    while not stop:
        for _ in range(2000):
            pass


def gil():
    stop = []
    spinner = threading.Thread(target=hog, args=[stop])
    spinner.start()
    start = time.monotonic_ns() - time.thread_time_ns()
    wake_often()
    print("away", time.monotonic_ns() - time.thread_time_ns() - start)
    print("spinner", spinner.native_id)
    stop.append(True)


def wake_often():
    for _ in range(150):
        time.sleep(0.001)


class Store:
    def lock_twice(self, lock):
        lock.acquire()
        lock.acquire()  # never returns


def stuck():
    threading.Thread(target=Store().lock_twice, args=[threading.Lock()], daemon=True).start()
    print("stuck", flush=True)
    time.sleep(1000)


def in_child():
    spin(0.1)


def fork():
    if os.fork() == 0:
        in_child()
        os._exit(0)
    os.wait()


def recurse(depth):
    recurse(depth - 1) if depth else spin(0.2)


def deep():
    recurse(300)


def damage(value_of):
    """Changes the link from this frame to its caller, which it finds as the one word that points there."""
    word = ctypes.c_size_t.from_address
    own, caller = sys._getframe(), sys._getframe(1)
    if sys.version_info < (3, 11):
        own, caller = id(own), id(caller)
    else:
        own, caller = (word(id(frame) + object.__basicsize__ + 8).value for frame in (own, caller))
    link = next(word(at) for at in range(own, own + 64, 8) if word(at).value == caller)
    link.value = value_of(own)
    end = time.thread_time() + 0.15
    while time.thread_time() < end:
        for _ in range(2000):
            pass
    link.value = caller


def corrupt():
    damage(lambda own: own)
    damage(lambda own: 0xDEAD0000)


print("ready", flush=True)
sys.stdin.readline()
for kind in sys.argv[1:]:
    globals()[kind]()
# Finalizing would add samples that no test is about.
sys.stdout.flush()
os._exit(0)
