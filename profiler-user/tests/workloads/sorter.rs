//! Spends its time in a thread, under a closure, a trait object and generic code.

use std::hint::black_box;

trait Task {
    fn run(&self) -> usize;
}

struct Sorter<T>(Vec<T>);

impl<T: Ord + Clone> Task for Sorter<T> {
    #[inline(never)]
    fn run(&self) -> usize {
        let mut items = self.0.clone();
        items.sort();
        black_box(items).len()
    }
}

fn main() {
    let worker = std::thread::spawn(|| {
        let sorter = Sorter((0..1000).map(|i| (i * 7919 % 1009).to_string()).collect());
        (0..2000).map(|_| black_box(&sorter as &dyn Task).run()).sum::<usize>()
    });
    worker.join().unwrap();
}
