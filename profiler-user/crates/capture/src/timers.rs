//! Keeps the sampler out of step with the program.
//!
//! A timer whose period is that of a loop meets the loop at the same point every time, and a true 50% then
//! reads as anything. So a clock is sampled by two timers on each CPU, whose rates are drawn at random and add
//! up to the one that was asked for. Every sample stands for the same time, and the timers are never reset.

use fastrand::Rng;
use spent_sys::perf::Rate;

/// The periods that programs like, in nanoseconds.
const ROUND_PERIODS: [f64; 5] = [1e5, 1e6, 1e7, 1e8, 1e9];

/// Whether a timer keeps meeting a loop at the same few points, as their ratio is close to a simple fraction.
fn is_in_step(timer: f64, period_of_loop: f64) -> bool {
    (1..=16).map(f64::from).any(|points| {
        let turns = points * timer / period_of_loop;
        (turns - turns.round()).abs() < 0.05 / points
    })
}

/// The periods of two timers that together fire once in `period`.
pub fn for_clock(period: u64, random: &mut Rng) -> [Rate; 2] {
    let period = period as f64;
    // A loop that is far slower than the timers gets many samples in each turn, and so can't hide.
    let round = ROUND_PERIODS.into_iter().filter(|&round| (period / 12.0..period * 1.5).contains(&round));
    let likely_loops: Vec<f64> = round.chain([period]).collect();
    let is_safe = |timer: &f64| likely_loops.iter().all(|&likely| !is_in_step(*timer, likely));
    loop {
        let share = 0.15 + 0.7 * random.f64();
        let timers = [period / share, period / (1.0 - share)];
        if timers.iter().all(is_safe) {
            return timers.map(|timer| Rate::Period(timer.round() as u64));
        }
    }
}

/// A second event would take a second hardware counter. So this one runs a few percent slow, and its
/// samples drift through a loop of the asked period.
///
/// The period is fixed. Asked for a frequency, the kernel would start at a period of 1, shorten it on a CPU that
/// idles, and keep the tick running to adjust it.
pub fn for_cycles(frequency: u64, cycles_per_second: u64, random: &mut Rng) -> Rate {
    let slower = frequency as f64 * (0.93 + 0.04 * random.f64());
    Rate::Period((cycles_per_second as f64 / slower).ceil() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn periods(period: u64, random: &mut Rng) -> [u64; 2] {
        for_clock(period, random).map(|(Rate::Period(timer) | Rate::Frequency(timer))| timer)
    }

    #[test]
    fn the_timers_rates_add_up_to_any_rate() {
        let mut random = Rng::with_seed(1);
        for frequency in (1..2000).chain((2000..=100_000).step_by(1000)) {
            let period = 1_000_000_000 / frequency;
            let samples: f64 = periods(period, &mut random).map(|timer| period as f64 / timer as f64).iter().sum();
            // Each timer is rounded to a nanosecond.
            assert!((samples - 1.0).abs() <= 0.5 / period as f64, "{samples} in each period at {frequency} Hz");
        }
    }

    #[test]
    fn the_95_percent_margin_holds_for_a_loop_of_any_period() {
        const RUNS: usize = 2000;
        const LENGTH: u64 = 400_000_000;
        let mut random = Rng::with_seed(1);
        for period_of_loop in [500_000, 999_000, 1_000_000, 1_001_001, 1_010_000, 1_618_034, 2_000_000, 10_000_000] {
            let is_within_margin = |_: &usize| {
                let phase = random.u64(..period_of_loop);
                let timers = periods(1_001_001, &mut random);
                let times = timers.into_iter().flat_map(|timer| (timer..LENGTH).step_by(timer as usize));
                let halves: Vec<bool> =
                    times.map(|time| (time + phase) % period_of_loop < period_of_loop / 2).collect();
                let share = halves.iter().filter(|&&is_first| is_first).count() as f64 / halves.len() as f64;
                (share - 0.5).abs() <= 0.98 / (halves.len() as f64).sqrt()
            };
            let good = (0..RUNS).filter(is_within_margin).count();
            assert!(good >= RUNS * 95 / 100, "{good} of {RUNS} for a loop of {period_of_loop} ns");
        }
    }
}
