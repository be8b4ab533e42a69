//! Numbers that are easy to mix up, each with a type of its own.

use std::fmt;
use std::ops::{Add, Sub};

use crate::Nanos;

macro_rules! unit {
    ($(#[$doc:meta])* $name:ident($raw:ty), $format:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $raw);

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.pad(&format!($format, self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                fmt::Display::fmt(self, out)
            }
        }
    };
}

unit!(
    /// A process, as the recorder's PID namespace numbers it.
    Pid(u32), "{}"
);
unit!(
    /// A thread, as the recorder's PID namespace numbers it. The kernel reuses these numbers.
    Tid(u32), "{}"
);
unit!(
    /// A place in the memory of a process or of the kernel.
    Address(u64), "{:#x}"
);
unit!(
    /// A place in a file.
    FileOffset(u64), "{:#x}"
);
unit!(
    /// Nanoseconds on `CLOCK_MONOTONIC`, with which the kernel stamps its records.
    MonotonicTime(u64), "{}"
);
unit!(
    /// Nanoseconds on the ledger's clock, which starts at 0 and stands still while the recording is paused.
    ActiveTime(u64), "{}"
);
unit!(
    /// Nanoseconds since the Unix epoch.
    UnixTime(u64), "{}"
);

impl Pid {
    pub fn main_thread(self) -> Tid {
        Tid(self.0)
    }
}

/// Traced processes choose these numbers, so the arithmetic wraps and never panics.
macro_rules! place {
    ($($name:ident)*) => {$(
        impl Add<u64> for $name {
            type Output = Self;

            fn add(self, bytes: u64) -> Self {
                Self(self.0.wrapping_add(bytes))
            }
        }

        impl Sub<u64> for $name {
            type Output = Self;

            fn sub(self, bytes: u64) -> Self {
                Self(self.0.wrapping_sub(bytes))
            }
        }

        impl Sub for $name {
            type Output = u64;

            fn sub(self, lower: Self) -> u64 {
                self.0.wrapping_sub(lower.0)
            }
        }
    )*};
}
place!(Address FileOffset);

/// The arithmetic saturates, so the time since a later moment is 0.
macro_rules! clock {
    ($($name:ident)*) => {$(
        impl $name {
            pub const MAX: Self = Self(u64::MAX);
        }

        impl Add<Nanos> for $name {
            type Output = Self;

            fn add(self, length: Nanos) -> Self {
                Self(self.0.saturating_add(length))
            }
        }

        impl Sub<Nanos> for $name {
            type Output = Self;

            fn sub(self, length: Nanos) -> Self {
                Self(self.0.saturating_sub(length))
            }
        }

        impl Sub for $name {
            type Output = Nanos;

            fn sub(self, earlier: Self) -> Nanos {
                self.0.saturating_sub(earlier.0)
            }
        }
    )*};
}
clock!(MonotonicTime ActiveTime UnixTime);
