//! Tells a change from sampling noise.
//!
//! A sampled total is treated as a count of equal steps, each of variance / weight. If nothing
//! changed, both sides have one mean, and the likelihood ratio of "two means" to "one mean" exceeds
//! e^b with a probability of at most 2e^-b (Chernoff's bound). Unlike a normal approximation, that
//! holds for a handful of samples too, and between different rates. The risk is shared among all
//! the functions that are compared, so a large profile raises no more false alarms than a small one.
//!
//! view/flame/page/noise.js applies the same test to the frames of a flame graph.

/// The accepted chance of any false alarm in a whole comparison.
pub const FALSE_ALARM_RISK: f64 = 0.05;

/// A sampled total.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    pub weight: f64,
    pub variance: f64,
}

impl Estimate {
    pub fn times(self, factor: f64) -> Self {
        Self { weight: self.weight * factor, variance: self.variance * factor.powi(2) }
    }
}

impl std::ops::AddAssign for Estimate {
    fn add_assign(&mut self, other: Self) {
        self.weight += other.weight;
        self.variance += other.variance;
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Test {
    /// The logarithm of the likelihood ratio that a real change must exceed.
    pub bound: f64,
    /// What one sample weighs, before and after.
    pub quantum: [f64; 2],
    /// The most that could have been sampled, before and after. A function that takes all of it has no noise.
    pub capacity: [f64; 2],
}

impl Test {
    fn new(comparisons: usize, quantum: [f64; 2], capacity: [f64; 2]) -> Self {
        Self { bound: (2.0 * comparisons as f64 / FALSE_ALARM_RISK).ln(), quantum, capacity }
    }

    /// The test for all of these pairs. Those with too few samples ever to pass it can raise no alarm,
    /// so they take no share of the risk (Tarone's correction). Most functions are such.
    pub fn among(pairs: &[[Estimate; 2]], quantum: [f64; 2], capacity: [f64; 2]) -> Self {
        let most_surprise = |&sides: &[Estimate; 2]| {
            let [before, after] = Self::new(1, quantum, capacity).steps(sides);
            (sides[0].weight / before + sides[1].weight / after) * ((before + after) / before.min(after)).ln()
        };
        let mut surprises: Vec<f64> = pairs.iter().map(most_surprise).collect();
        surprises.sort_by(|a, b| b.total_cmp(a));
        let is_enough = |&count: &usize| surprises[count] <= Self::new(count, quantum, capacity).bound;
        Self::new((1..pairs.len()).find(is_enough).unwrap_or(pairs.len().max(1)), quantum, capacity)
    }

    /// The same test for a BEFORE that is multiplied by `factor`.
    pub fn with_before_times(self, factor: f64) -> Self {
        let scaled = |[before, after]: [f64; 2]| [(before * factor).min(f64::MAX), after];
        Self { quantum: scaled(self.quantum), capacity: scaled(self.capacity), ..self }
    }

    /// What sampling alone gives each side.
    pub fn variances(&self, sides: [Estimate; 2]) -> [f64; 2] {
        [0, 1].map(|i| sides[i].variance * (1.0 - sides[i].weight / self.capacity[i]).max(0.0))
    }

    fn steps(&self, sides: [Estimate; 2]) -> [f64; 2] {
        [0, 1].map(|i| {
            let variance = self.variances(sides)[i];
            // One more sample's worth keeps the step above 0 for exact totals, and defined for empty ones.
            (variance + self.quantum[i].powi(2)) / (sides[i].weight + self.quantum[i])
        })
    }

    /// How large a change noise could explain. The change is real just when it is larger.
    pub fn noise(&self, sides: [Estimate; 2]) -> f64 {
        let steps = self.steps(sides);
        let [before, after] = sides.map(|side| side.weight);
        let mean = (before * steps[1] + after * steps[0]) / (steps[0] + steps[1]);
        let term = |weight: f64, step: f64| if weight > 0.0 { weight / step * (weight / mean).ln() } else { 0.0 };
        let surprise = term(before, steps[0]) + term(after, steps[1]);
        if surprise > 1e-6 {
            (after - before).abs() * (self.bound / surprise).sqrt()
        } else {
            // The limit of the above as the two sides meet.
            (2.0 * self.bound * mean * (steps[0] + steps[1])).sqrt()
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::Rng;
    use proptest::test_runner::{RngAlgorithm, TestRng};

    use super::*;

    const UNLIMITED: [f64; 2] = [f64::MAX; 2];

    fn samples(count: f64, period: f64) -> Estimate {
        Estimate { weight: count * period, variance: count * period * period }
    }

    fn is_real(test: &Test, sides: [Estimate; 2]) -> bool {
        (sides[1].weight - sides[0].weight).abs() > test.noise(sides)
    }

    /// How many random arrivals fall in a time in which `mean` are expected.
    fn poisson(mean: f64, random: &mut TestRng) -> f64 {
        let mut time = 0.0;
        let arrivals = std::iter::repeat_with(|| {
            time -= ((f64::from(random.next_u32()) + 0.5) / 2f64.powi(32)).ln();
            time
        });
        arrivals.take_while(|&time| time < mean).count() as f64
    }

    #[test]
    fn a_thousand_unchanged_functions_seldom_raise_even_one_alarm() {
        let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        for periods in [[1.0, 1.0], [10.0, 1.0], [1.0, 100.0]] {
            let mut has_alarm = || {
                let draw = |rank: i32| {
                    periods.map(|period| samples(poisson(1000.0 / f64::from(rank) / period, &mut random), period))
                };
                let pairs: Vec<_> = (1..=1000).map(draw).collect();
                let test = Test::among(&pairs, periods, UNLIMITED);
                pairs.iter().any(|&pair| is_real(&test, pair))
            };
            let alarms = (0..200).filter(|_| has_alarm()).count();
            assert!(alarms <= 10, "{alarms} of 200 comparisons at {periods:?}");
        }
    }

    #[test]
    fn a_change_is_real_only_with_enough_samples_behind_it() {
        let test = Test::new(1000, [1.0, 1.0], UNLIMITED);
        assert!(!is_real(&test, [samples(30.0, 1.0), samples(40.0, 1.0)]));
        assert!(is_real(&test, [samples(3000.0, 1.0), samples(4000.0, 1.0)]));
        assert!(!is_real(&test, [samples(0.0, 1.0), samples(5.0, 1.0)]));
        assert!(is_real(&test, [samples(0.0, 1.0), samples(25.0, 1.0)]));
    }

    #[test]
    fn shares_of_a_thread_that_is_always_busy_seldom_raise_an_alarm() {
        let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        let test = Test::new(3, [1.0; 2], [1000.0; 2]);
        for percent in [2, 50, 90, 99] {
            let mut draw = || samples((0..1000).filter(|_| random.next_u32() % 100 < percent).count() as f64, 1.0);
            let alarms = (0..1000).filter(|_| is_real(&test, [draw(), draw()])).count();
            assert!(alarms <= 16, "{alarms} of 1000 comparisons at {percent}%");
        }
    }

    #[test]
    fn a_slow_rate_may_well_miss_what_a_fast_one_sees() {
        assert!(!is_real(&Test::new(10, [50.0, 1.0], UNLIMITED), [samples(0.0, 50.0), samples(100.0, 1.0)]));
    }
}
