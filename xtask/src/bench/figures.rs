//! Medians with their spread, and Markdown tables of them.

use std::fmt::{self, Display};

/// One value for each round.
#[derive(Clone)]
pub struct Series(Vec<f64>);

impl FromIterator<f64> for Series {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

impl Series {
    pub fn median(&self) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
    }

    pub fn scaled(&self, factor: f64) -> Self {
        self.0.iter().map(|value| value * factor).collect()
    }

    pub fn less(&self, other: &Self) -> Self {
        self.0.iter().zip(&other.0).map(|(ours, theirs)| ours - theirs).collect()
    }

    /// Divides round by round, so that a slow minute of the machine cancels out.
    pub fn over(&self, other: &Self) -> Self {
        self.0.iter().zip(&other.0).map(|(ours, theirs)| ours / theirs).collect()
    }
}

impl Display for Series {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let [least, most] = [f64::min, f64::max].map(|pick| number(self.0.iter().copied().fold(f64::NAN, pick)));
        let spread = if least == most { String::new() } else { format!(" ({least} to {most})") };
        write!(formatter, "{}{spread}", number(self.median()))
    }
}

/// Three significant digits, or all of a larger number's.
pub fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".to_owned(),
        size if size.is_finite() => format!("{value:.*}", (2.0 - size.log10().floor()).max(0.0) as usize),
        _ => "n/a".to_owned(),
    }
}

pub fn row(cells: impl IntoIterator<Item = impl Display>) {
    println!("|{}", String::from_iter(cells.into_iter().map(|cell| format!(" {cell} |"))));
}

pub fn heading<'a>(titles: impl IntoIterator<Item = &'a str> + Clone) {
    row(titles.clone());
    row(titles.into_iter().map(|_| "---"));
}

/// A table of figures and their targets.
pub struct Targets(());

impl Targets {
    pub fn begin() -> Self {
        heading(["measure", "median (range)", "target", "result"]);
        Self(())
    }

    pub fn note(&self, measure: &str, figure: impl Display) {
        row([measure, &figure.to_string(), "", ""]);
    }

    pub fn at_most(&self, measure: &str, series: &Series, limit: f64) {
        self.judge(measure, series, &format!("at most {}", number(limit)), series.median() <= limit);
    }

    pub fn judge(&self, measure: &str, figure: impl Display, target: &str, is_met: bool) {
        row([measure, &figure.to_string(), target, if is_met { "met" } else { "MISSED" }]);
    }

    /// Our figure as a fraction of a peer's, if the peer ran.
    pub fn ratio(&self, measure: &str, ours: &Series, theirs: Option<Series>, limit: f64) {
        match theirs {
            // Noise can make a difference of two times negative, and then no ratio means anything.
            Some(theirs) if theirs.median() > 0.0 => self.at_most(measure, &ours.over(&theirs), limit),
            _ => row([measure, "", &format!("at most {}", number(limit)), "not measured"]),
        }
    }
}
