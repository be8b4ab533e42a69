//! What several runs tell: how much each function varies between them, and what changed for all functions alike.
//!
//! A machine's speed varies, and that scales every function of a run by about one factor. Shares vary much less.
//! So a function is judged by what it gained beyond that common factor, against the spread of its share.

use distrs::StudentsT;

use super::noise::{Estimate, FALSE_ALARM_RISK};

/// A function with a larger relative error than this says little about the common factor. About 20 samples a side.
const MOST_ERROR: f64 = 0.32;
/// From this share of the time, a function is a major one.
pub const MAJOR_SHARE: f64 = 0.05;
/// How far a function may be from the common factor and still be taken to follow it, beyond its sampling error.
const LEEWAY: f64 = 0.03;

/// One side's runs.
pub struct Runs {
    /// How much work each stands for: its number of recordings, or its duration.
    pub sizes: Vec<f64>,
    pub totals: Vec<f64>,
}

/// The variance of the sum of `values`, which would be in proportion to `sizes` if nothing varied.
fn variance_of_sum(values: &[f64], sizes: &[f64]) -> f64 {
    let (count, rate) = (values.len() as f64, values.iter().sum::<f64>() / sizes.iter().sum::<f64>().max(1.0));
    let squares: f64 = values.iter().zip(sizes).map(|(value, size)| (value - rate * size).powi(2)).sum();
    if count < 2.0 { 0.0 } else { squares * count / (count - 1.0) }
}

impl Runs {
    pub fn variance(&self, values: &[f64]) -> f64 {
        variance_of_sum(values, &self.sizes)
    }

    /// The same once each run is scaled so that the rest of its time is the same, if that is less.
    pub fn variance_beside_the_rest(&self, values: &[f64]) -> f64 {
        let rest = 1.0 - values.iter().sum::<f64>() / self.totals.iter().sum::<f64>();
        self.variance(values).min(variance_of_sum(values, &self.totals) / rest.powi(2).max(f64::MIN_POSITIVE))
    }
}

/// How many standard errors between runs a real change must exceed, among this many that are compared.
pub fn critical_value(sides: &[Runs; 2], comparisons: usize) -> f64 {
    match sides.iter().map(|side| side.sizes.len().saturating_sub(1)).sum::<usize>() {
        0 => 0.0,
        freedom => StudentsT::ppf(1.0 - FALSE_ALARM_RISK / comparisons as f64, freedom as f64),
    }
}

/// A function's time before and after, or that of several.
#[derive(Clone, Copy, Default)]
struct Witness([Estimate; 2]);

impl Witness {
    fn pooled<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        all.into_iter().fold(Self::default(), |mut sum, more| {
            (0..2).for_each(|side| sum.0[side] += more.0[side]);
            sum
        })
    }

    /// The logarithm of after over before.
    fn growth(&self) -> f64 {
        (self.0[1].weight / self.0[0].weight).ln()
    }

    /// The standard error of that.
    fn error(&self) -> f64 {
        self.0.iter().map(|side| side.variance / side.weight.powi(2)).sum::<f64>().sqrt()
    }

    fn size(&self) -> f64 {
        self.0[0].weight.min(self.0[1].weight)
    }
}

fn largest_and_others(witnesses: &[Witness]) -> (Witness, Witness) {
    let largest = witnesses.iter().max_by(|a, b| a.size().total_cmp(&b.size())).expect("there are several");
    (*largest, Witness::pooled(witnesses.iter().filter(|it| !std::ptr::eq(*it, largest))))
}

/// The growth that most functions have. Each one's vote grows with the root of its size.
fn typical_growth(witnesses: &[Witness]) -> f64 {
    let (largest, others) = largest_and_others(witnesses);
    // Either the one or all the others may have changed. The machine more likely changed by less.
    if largest.size() > 2.0 * others.size() {
        return if largest.growth().abs() < others.growth().abs() { largest.growth() } else { others.growth() };
    }
    let mut left = witnesses.iter().map(|it| it.size().sqrt()).sum::<f64>() / 2.0;
    let median = witnesses.iter().find(|it| {
        left -= it.size().sqrt();
        left <= 0.0
    });
    let refine = |growth: f64, _| {
        let near = witnesses.iter().filter(|it| (it.growth() - growth).abs() <= 2.0 * it.error() + LEEWAY);
        Some(Witness::pooled(near).growth()).filter(|pooled| pooled.is_finite()).unwrap_or(growth)
    };
    (0..3).fold(median.map_or(0.0, Witness::growth), refine)
}

/// The most that all functions can be said to have grown in this direction, which is 1 or -1.
fn growth_of_all(witnesses: &[Witness], direction: f64) -> f64 {
    let (all, (_, others)) = (Witness::pooled(witnesses), largest_and_others(witnesses));
    if direction * others.growth() < 2.0 * others.error() {
        return 0.0;
    }
    let major = witnesses.iter().filter(|it| it.size() >= MAJOR_SHARE * all.size()).chain([&others]);
    major.map(|it| direction * it.growth() + 2.0 * it.error()).fold(f64::MAX, f64::min).max(0.0)
}

/// The factor by which all functions changed alike. `drift` is the relative change of the total that the runs'
/// own spread could explain. Beyond that, a change counts as common only if no major function lacks it.
pub fn common_factor(functions: impl Iterator<Item = [Estimate; 2]>, drift: f64) -> f64 {
    let is_telling = |witness: &Witness| witness.error() <= MOST_ERROR;
    let (mut witnesses, small): (Vec<_>, Vec<_>) = functions.map(Witness).partition(is_telling);
    witnesses.extend(Some(Witness::pooled(&small)).filter(is_telling));
    if witnesses.len() < 2 {
        return 1.0;
    }
    witnesses.sort_by(|a, b| a.growth().total_cmp(&b.growth()));
    let [down, up] = [-1.0, 1.0].map(|direction| growth_of_all(&witnesses, direction).max(drift.ln_1p()));
    Some(typical_growth(&witnesses).clamp(-down, up)).filter(|growth| growth.abs() >= 0.01).map_or(1.0, f64::exp)
}
