"""Prices orders, while another thread sends a heartbeat. Both are slower than they need to be."""

import threading
import time


class Catalog:
    def __init__(self, size):
        self.prices = [(f"item {number}", number % 97) for number in range(size)]

    def price(self, wanted):
        for name, price in self.prices:
            if name == wanted:
                return price


def total(catalog, order):
    return sum(catalog.price(name) for name in order)


def heartbeat(stop):
    while not stop:
        time.sleep(0.001)


def main():
    catalog, stop = Catalog(5000), []
    threading.Thread(target=heartbeat, args=[stop], name="heartbeat").start()
    for first in range(500):
        total(catalog, [f"item {(first + 250 * line) % 5000}" for line in range(20)])
    stop.append(True)


main()
