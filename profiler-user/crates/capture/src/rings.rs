//! All CPUs' rings, and a thread that empties them while the reader is held up.
//!
//! The first reads of a binary on a network disk take tens of milliseconds each. Meanwhile every
//! sample is a copy of a stack, and those fill a ring in a tenth of a second.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use crate::bpf::{Overflow, Record, Ring};

/// Most rounds are over before this, so the thread seldom wakes.
const RELIEF_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
const MAX_BYTES_SET_ASIDE: usize = 16 << 20;

#[derive(Default)]
struct Contents {
    rings: Vec<Ring>,
    set_aside: Vec<Record>,
    bytes_set_aside: usize,
}

pub struct Rings {
    contents: Arc<Mutex<Contents>>,
    overflow: Overflow,
    timer: Arc<OwnedFd>,
}

/// While this lives, the rings are emptied for the reader.
pub struct Relief(Arc<OwnedFd>);

impl Rings {
    pub fn new(overflow: Overflow) -> io::Result<Self> {
        let timer = Arc::new(rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?);
        let contents = Arc::new(Mutex::new(Contents::default()));
        let (ticks, watched) = (timer.clone(), Arc::downgrade(&contents));
        std::thread::Builder::new().spawn(move || {
            while rustix::io::read(&ticks, &mut [0; 8]).is_ok()
                && let Some(contents) = watched.upgrade()
            {
                lock(&contents).set_aside();
            }
        })?;
        Ok(Self { contents, overflow, timer })
    }

    pub fn add(&self, ring: Ring) {
        lock(&self.contents).rings.push(ring);
    }

    /// Takes a ringful at most from each. If more is left, returns the time up to which all was taken.
    pub fn drain(&mut self, mut visit: impl FnMut(Record)) -> Option<u64> {
        self.overflow.drain(&mut visit);
        let mut contents = lock(&self.contents);
        std::mem::take(&mut contents.set_aside).into_iter().for_each(&mut visit);
        contents.bytes_set_aside = 0;
        contents.rings.iter_mut().filter_map(|ring| ring.drain(&mut visit)).min()
    }

    pub fn has_set_aside(&self) -> bool {
        !lock(&self.contents).set_aside.is_empty()
    }

    pub fn relieve(&self) -> Relief {
        tick(&self.timer, RELIEF_EVERY);
        Relief(self.timer.clone())
    }
}

impl Contents {
    fn set_aside(&mut self) {
        for ring in &mut self.rings {
            if self.bytes_set_aside < MAX_BYTES_SET_ASIDE {
                ring.drain(|record| {
                    self.bytes_set_aside += record.bytes();
                    self.set_aside.push(record);
                });
            }
        }
    }
}

impl Drop for Relief {
    fn drop(&mut self) {
        tick(&self.0, Timespec::default());
    }
}

impl Drop for Rings {
    /// The thread ends at its next tick.
    fn drop(&mut self) {
        tick(&self.timer, RELIEF_EVERY);
    }
}

fn lock(contents: &Mutex<Contents>) -> MutexGuard<'_, Contents> {
    contents.lock().expect("nothing panics while it holds the rings")
}

/// Zero stops the timer.
fn tick(timer: &OwnedFd, every: Timespec) {
    let times = Itimerspec { it_interval: every, it_value: every };
    rustix::time::timerfd_settime(timer, TimerfdTimerFlags::empty(), &times).expect("the times are valid");
}
