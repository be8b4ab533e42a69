//! A comparison as a table, as JSON, and as a red and blue flame page.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use super::flame::{self, Data};
use super::heading;
use super::info::{quality_json, sampling};
use super::quality;
use super::report::SCREEN_WIDTH;
use super::table::{BOLD, paragraph};
use super::text::{counted, fit, fit_name, safe, time, value};
use crate::profile::file_name;
use crate::query::diff::{Change, Comparison, FunctionChange, Obstacle, Side};
use crate::query::{Quality, Unit};

/// What the command line called BEFORE and AFTER.
pub type Labels = [String; 2];

const SIDES: [&str; 2] = ["Before", "After"];
/// How many changes within the noise follow the real ones.
const NOISY_ROWS: usize = 5;
const CALLER_ROWS: usize = 8;

fn amount(number: f64, unit: &Unit) -> String {
    value(number.abs().round() as u64, unit)
}

fn signed(change: &Change, unit: &Unit) -> String {
    let sign = match change.growth().round() {
        0.0 => "",
        ..0.0 => "-",
        _ => "+",
    };
    format!("{sign}{}", amount(change.growth(), unit))
}

/// The growth as a share of BEFORE's total.
fn of_total(change: &Change, comparison: &Comparison) -> String {
    match comparison.total.before {
        0.0 => "new".to_owned(),
        total => format!("{:+.1}%", 100.0 * change.growth() / total),
    }
}

fn style(change: &Change) -> Style {
    match (change.is_real(), change.growth() > 0.0) {
        (false, _) => Style::new().dimmed(),
        (true, true) => AnsiColor::Red.on_default(),
        (true, false) => AnsiColor::Blue.on_default(),
    }
}

fn headline(comparison: &Comparison) -> String {
    let (total, unit) = (&comparison.total, comparison.unit());
    format!(
        "{} → {}: {} ({}), {} the sampling noise of ±{}",
        amount(total.before, unit),
        amount(total.after, unit),
        signed(total, unit),
        of_total(total, comparison),
        if total.is_real() { "beyond" } else { "within" },
        amount(total.noise, unit),
    )
}

/// Why `--fail-above` can give no verdict, each with its remedy.
pub fn obstacles(comparison: &Comparison) -> Vec<String> {
    let name = |side: usize| SIDES[side].to_uppercase();
    let describe = |obstacle| match obstacle {
        Obstacle::CommandFailed(side, status) => {
            format!("{}'s command exited with {status}, so it may have left work undone", name(side))
        }
        Obstacle::Unfinished(side) => format!("{} was cut short, so its end is missing; record it again", name(side)),
        Obstacle::Damaged(side) => format!("{} is damaged, so a part is missing; record it again", name(side)),
        Obstacle::Lost(side, share) => {
            format!(
                "{} lost {:.0}% of its samples, so its times are too low; see `spent info`",
                name(side),
                100.0 * share
            )
        }
        Obstacle::Options("--off-cpu") => "only some recordings hold waits; compare with --state running".to_owned(),
        Obstacle::Options("--no-runtimes") => {
            "only one side has a runtime's frames; compare with --frames native".to_owned()
        }
        Obstacle::Options(flag) => {
            format!("the recordings differ in {flag}; record them alike, or give that flag here too")
        }
        Obstacle::Targets => "only one side is of the whole system; choose a program with --comm".to_owned(),
        Obstacle::Lengths(lengths) => {
            let [old, new] = lengths.map(time);
            format!("BEFORE covers {old} and AFTER {new}; for a steady load, compare with --normalize")
        }
        Obstacle::Runs([old, new]) => {
            format!("BEFORE has {} and AFTER {new}; give each side as many", counted(old as u64, "run"))
        }
    };
    comparison.obstacles().into_iter().map(describe).collect()
}

/// What could make the comparison mislead.
pub fn cautions(comparison: &Comparison) -> Vec<String> {
    let [before, after] = comparison.sides.each_ref().map(|side| &side.selection);
    let mut cautions = obstacles(comparison);
    let scale = comparison.sides[0].scale;
    if scale != 1.0 {
        cautions.push(format!("BEFORE is multiplied by {scale:.3}, to match AFTER's length"));
    }
    for (name, side) in SIDES.iter().zip([before, after]) {
        cautions
            .extend(quality::faults(side, &Quality::of(side)).iter().take(3).map(|fault| format!("{name}: {fault}")));
    }
    cautions
}

fn table(
    comparison: &Comparison,
    heading: &str,
    rows: Vec<(&FunctionChange, Change)>,
    out: &mut dyn Write,
) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let names: Vec<_> =
        rows.iter().map(|(function, _)| fit_name(&safe(&function.name.label()), 34).into_owned()).collect();
    let (unit, width) = (comparison.unit(), names.iter().map(|name| name.width()).fold("FUNCTION".len(), usize::max));
    writeln!(out, "{BOLD}{heading:>9}  OF TOTAL    BEFORE     AFTER     NOISE  {:width$}  MODULE{BOLD:#}", "FUNCTION")?;
    for ((function, change), name) in rows.iter().zip(names) {
        let growth = format!("{}{}", if change.is_real() { "" } else { "~" }, signed(change, unit));
        let [before, after, noise] = [change.before, change.after, change.noise].map(|number| amount(number, unit));
        let figures = [growth, of_total(change, comparison), before, after, format!("±{noise}")];
        let (figures, style) = (figures.map(|figure| format!("{figure:>9} ")).concat(), style(change));
        let (gap, module) = (" ".repeat(width - name.width()), safe(file_name(&function.module)));
        writeln!(out, "{style}{figures} {name}{gap}  {}{style:#}", fit(&module, 47 - width))?;
    }
    writeln!(out)
}

/// A `limit` of 0 shows every change.
pub fn text(comparison: &Comparison, labels: &Labels, limit: usize, out: &mut dyn Write) -> io::Result<()> {
    for ((name, label), Side { selection, .. }) in SIDES.iter().zip(labels).zip(&comparison.sides) {
        let (facts, samples) = (&selection.facts, counted(selection.total().samples, "sample"));
        writeln!(
            out,
            "{name:<7} {}   {}   {}   {samples}",
            fit(&safe(label), 40),
            time(facts.duration()),
            sampling(facts)
        )?;
        heading::only(selection).iter().try_for_each(|only| writeln!(out, "        {only}"))?;
    }
    let total_style = if comparison.total.is_real() { style(&comparison.total) } else { Style::new() };
    writeln!(out, "Total   {total_style}{}{total_style:#}\n", headline(comparison))?;

    let changed: Vec<_> = comparison.functions.iter().filter(|function| function.own.growth().round() != 0.0).collect();
    let real = changed.iter().filter(|function| function.own.is_real()).count();
    let shown = if limit == 0 { &changed } else { &changed[..changed.len().min(real + NOISY_ROWS).min(limit)] };
    table(comparison, "SELF", shown.iter().map(|function| (*function, function.own)).collect(), out)?;
    let callers = comparison.callers().into_iter().take(if limit == 0 { usize::MAX } else { limit.min(CALLER_ROWS) });
    table(comparison, "+CALLEES", callers.map(|function| (function, function.total)).collect(), out)?;
    let verdict = match real {
        0 => "No function's self time changed by more than the noise".to_owned(),
        _ if real > shown.len() => format!("{real} functions changed by more than the noise; --limit shows more"),
        _ => format!("The self time of {} changed by more than the noise", counted(real as u64, "function")),
    };
    let key = if shown.len() > real { " A change marked ~ is within it." } else { "" };
    writeln!(out, "{verdict}.{key}")?;
    cautions(comparison).iter().try_for_each(|caution| paragraph("Note: ", caution, SCREEN_WIDTH, out))
}

/// One line for each thing that grew by more than `percent`.
pub fn regressions(comparison: &Comparison, percent: f64) -> Vec<String> {
    let label = |function: &FunctionChange| {
        let is_namesake = |it: &FunctionChange| it.name.text == function.name.text && it.module != function.module;
        match comparison.functions.iter().any(is_namesake) {
            true => format!("{} ({})", function.name.label(), file_name(&function.module)),
            false => function.name.label(),
        }
    };
    let describe = |(function, change): (Option<&FunctionChange>, Change)| {
        let what = function.map_or("the total".to_owned(), |it| format!("{}'s self time", safe(&label(it))));
        let (growth, share) = (amount(change.growth(), comparison.unit()), of_total(&change, comparison));
        format!("{what} grew by {growth} ({share} of BEFORE's total), above the limit of {percent}%")
    };
    comparison.regressions(percent).into_iter().map(describe).collect()
}

pub fn json(comparison: &Comparison, labels: &Labels, fail_above: Option<f64>) -> Value {
    let change = |change: &Change| {
        let [before, after, noise] = [change.before, change.after, change.noise].map(|number| number.round() as i64);
        json!({ "before": before, "after": after, "change": after - before, "noise": noise, "significant": change.is_real() })
    };
    let [before, after] = [0, 1].map(|i| {
        let Side { selection, scale, .. } = &comparison.sides[i];
        let quality = quality_json(selection, &Quality::of(selection));
        json!({ "label": labels[i], "duration_ns": selection.facts.duration(), "scale": scale, "quality": quality })
    });
    let functions = comparison.functions.iter().map(|function| {
        json!({
            "function": function.name.text, "label": function.name.label(),
            "module": Some(&function.module).filter(|path| !path.is_empty()), "kernel": function.name.in_kernel,
            "self": change(&function.own), "total": change(&function.total),
            "regression": fail_above.map(|percent| comparison.is_regression(&function.own, percent)),
        })
    });
    let obstacles = comparison.obstacles();
    json!({
        "event": comparison.sides[1].selection.facts.header.metric.as_ref().map(|metric| &metric.event),
        "unit": comparison.unit().word(),
        "before": before,
        "after": after,
        "total": change(&comparison.total),
        "functions": Value::from_iter(functions),
        "fail_above": fail_above,
        "failed": fail_above.map(|percent| !obstacles.is_empty() || !comparison.regressions(percent).is_empty()),
        "comparable": obstacles.is_empty(),
        "notes": cautions(comparison),
    })
}

pub fn page(comparison: &Comparison, labels: &Labels, out: &mut dyn Write) -> io::Result<()> {
    let mut data = Data::of_comparison(comparison);
    data.title = format!("{} → {}", safe(&labels[0]), safe(&labels[1]));
    data.facts = vec![headline(comparison), heading::title(&comparison.sides[1].selection)];
    data.facts.extend(heading::only(&comparison.sides[1].selection));
    data.notes = cautions(comparison);
    data.notes.insert(0, "Grey frames, and changes marked ~, are within the sampling noise.".to_owned());
    flame::write_page(&data, out)
}
