//! A comparison as a table, as JSON, and as a red and blue flame page.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use serde_json::{Value, json};

use super::flame::{self, Data};
use super::heading;
use super::info::{quality_json, sampling};
use super::quality;
use super::table::{Kind::*, Table, paragraph};
use super::text::{counted, fit, safe, time, value};
use crate::profile::file_name;
use crate::query::diff::{Change, Comparison, FunctionChange, Obstacle, Side};
use crate::query::{Quality, Unit};

/// What the command line called BEFORE and AFTER.
pub type Labels = [String; 2];

const SIDES: [&str; 2] = ["Before", "After"];
/// How many changes within the noise follow the real ones.
const NOISY_ROWS: usize = 5;
const CALLER_ROWS: usize = 8;
const IDLE_ROWS: usize = 3;

fn amount(number: f64, unit: &Unit) -> String {
    value(number.abs().round() as u64, unit)
}

fn signed(change: &Change, unit: &Unit) -> String {
    let sign = match change.excess().round() {
        0.0 => "",
        ..0.0 => "-",
        _ => "+",
    };
    format!("{sign}{}", amount(change.excess(), unit))
}

/// The growth as a share of BEFORE's total.
fn of_total(change: &Change, comparison: &Comparison) -> String {
    match comparison.total.before {
        0.0 => "new".to_owned(),
        _ => format!("{:+.1}%", 100.0 * change.share_of(&comparison.total)),
    }
}

fn style(change: &Change) -> Style {
    match (change.is_real(), change.excess() > 0.0) {
        (false, _) => Style::new().dimmed(),
        (true, true) => AnsiColor::Red.on_default(),
        (true, false) => AnsiColor::Blue.on_default(),
    }
}

fn headline(comparison: &Comparison) -> String {
    let (total, unit) = (&comparison.total, comparison.unit());
    format!(
        "{} → {}: {} ({}), {} the {} of ±{}",
        amount(total.before, unit),
        amount(total.after, unit),
        signed(total, unit),
        of_total(total, comparison),
        if total.is_real() { "beyond" } else { "within" },
        if comparison.has_several_runs() { "noise between runs" } else { "sampling noise" },
        amount(total.noise, unit),
    )
}

/// Says what changed for all functions alike, if anything did.
fn common_change(comparison: &Comparison) -> Option<String> {
    let (common, doubt) = (comparison.common, "; several runs a side tell whether that is the machine");
    let (size, verb) = (100.0 * (common - 1.0).abs(), if common > 1.0 { "more" } else { "less" });
    let cause = match (comparison.total.is_real(), comparison.has_several_runs()) {
        (true, true) => "",
        (true, false) => doubt,
        (false, _) if comparison.is_shared => ", which other load may have caused; compare on a quiet machine to tell",
        (false, _) => ", as when a machine's speed varies",
    };
    (common != 1.0).then(|| format!("all functions alike took {size:.0}% {verb} time{cause}"))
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
    cautions
        .extend(common_change(comparison).map(|change| format!("{change}. Each function's change leaves that out")));
    let scale = comparison.sides[0].scale;
    if scale != 1.0 {
        cautions.push(format!("BEFORE is multiplied by {scale:.3}, to match AFTER's length"));
    }
    for (name, side) in SIDES.iter().zip([before, after]) {
        let faults = quality::notable_faults(side, &Quality::of(side));
        cautions.extend(faults.iter().take(2).map(|fault| format!("{name}: {fault}")));
    }
    cautions
}

fn table(
    comparison: &Comparison,
    heading: &str,
    rows: Vec<(&FunctionChange, Change)>,
    width: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let (unit, changes) = (comparison.unit(), || rows.iter().map(|(_, change)| change));
    let excess = |change: &Change| format!("{}{}", if change.is_real() { "" } else { "~" }, signed(change, unit));
    let share = |(it, change): &(&FunctionChange, Change)| {
        if it.name.is_idle { String::new() } else { of_total(change, comparison) }
    };
    let subject = if rows.iter().any(|(function, _)| function.name.is_wait) { "WAIT OR FUNCTION" } else { "FUNCTION" };
    Table::default()
        .column(heading, Number, changes().map(excess))
        .column("OF TOTAL", Number, rows.iter().map(share))
        .column("BEFORE", Number, changes().map(|change| amount(change.before, unit)))
        .column("AFTER", Number, changes().map(|change| amount(change.after, unit)))
        .column("NOISE", Number, changes().map(|change| format!("±{}", amount(change.noise, unit))))
        .column(subject, Subject, rows.iter().map(|(function, _)| function.label()))
        .optional("MODULE", Brief, rows.iter().map(|(function, _)| file_name(&function.module)))
        .styled(rows.iter().map(|(it, change)| if it.name.is_idle { Style::new().dimmed() } else { style(change) }))
        .write(Some(width), out)?;
    writeln!(out)
}

/// A `limit` of 0 shows every change.
pub fn text(
    comparison: &Comparison,
    labels: &Labels,
    (limit, width): (usize, usize),
    out: &mut dyn Write,
) -> io::Result<()> {
    for ((name, label), Side { selection, .. }) in SIDES.iter().zip(labels).zip(&comparison.sides) {
        let (facts, samples) = (&selection.facts, counted(selection.total().samples, "sample"));
        let runs = if facts.recordings > 1 {
            format!(" in {}", counted(facts.recordings as u64, "recording"))
        } else {
            String::new()
        };
        let line = format!(
            "{name:<7} {}   {}   {}   {samples}{runs}",
            fit(&safe(label), 40),
            time(facts.duration()),
            sampling(facts)
        );
        writeln!(out, "{}", fit(&line, width))?;
        heading::only(selection).iter().try_for_each(|only| writeln!(out, "        {only}"))?;
    }
    let total_style = if comparison.total.is_real() { style(&comparison.total) } else { Style::new() };
    writeln!(out, "Total   {total_style}{}{total_style:#}\n", headline(comparison))?;

    let changed = comparison.functions.iter().filter(|function| function.own.excess().round() != 0.0);
    let (idle, changed): (Vec<_>, Vec<_>) = changed.partition(|function| function.name.is_idle);
    let real = changed.iter().filter(|function| function.own.is_real()).count();
    let shown = if limit == 0 { &changed } else { &changed[..changed.len().min(real + NOISY_ROWS).min(limit)] };
    let idle = idle.iter().filter(|wait| limit == 0 || wait.own.is_real()).take(if limit == 0 {
        usize::MAX
    } else {
        IDLE_ROWS
    });
    let rows = shown.iter().chain(idle).map(|function| (*function, function.own));
    table(comparison, "SELF", rows.collect(), width, out)?;
    let callers = comparison.callers().into_iter().take(if limit == 0 { usize::MAX } else { limit.min(CALLER_ROWS) });
    table(comparison, "+CALLEES", callers.map(|function| (function, function.total)).collect(), width, out)?;
    let has_waits = comparison.functions.iter().any(|function| function.name.is_wait);
    let noun = if has_waits { "row" } else { "function" };
    let verdict = match real {
        0 => format!("No {noun}'s self time changed by more than the noise"),
        _ if real > shown.len() => format!("{real} {noun}s changed by more than the noise; --limit shows more"),
        _ => format!("The self time of {} changed by more than the noise", counted(real as u64, noun)),
    };
    let key = if shown.len() > real { " A change marked ~ is within it." } else { "" };
    let idle = if has_waits { " The total leaves idle time out." } else { "" };
    paragraph("", &format!("{verdict}.{key}{idle}"), width, out)?;
    cautions(comparison).iter().try_for_each(|caution| paragraph("Note: ", caution, width, out))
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
        let what = match function {
            None => "the total".to_owned(),
            Some(wait) if wait.name.is_wait => safe(&wait.name.text).into_owned(),
            Some(function) => format!("{}'s self time", safe(&label(function))),
        };
        let common = common_change(comparison).filter(|_| function.is_none()).map(|change| format!(": {change}"));
        let (growth, share) = (amount(change.excess(), comparison.unit()), of_total(&change, comparison));
        format!(
            "{what} grew by {growth} ({share} of BEFORE's total), above the limit of {percent}%{}",
            common.unwrap_or_default()
        )
    };
    comparison.regressions(percent).into_iter().map(describe).collect()
}

pub fn json(comparison: &Comparison, labels: &Labels, fail_above: Option<f64>) -> Value {
    let change = |change: &Change| {
        let [before, after, noise] = [change.before, change.after, change.noise].map(|number| number.round() as i64);
        json!({
            "before": before, "after": after, "change": after - before, "excess": change.excess().round() as i64,
            "noise": noise, "significant": change.is_real(),
        })
    };
    let [before, after] = [0, 1].map(|i| {
        let Side { selection, scale, .. } = &comparison.sides[i];
        let quality = quality_json(selection, &Quality::of(selection));
        json!({ "label": labels[i], "duration_ns": selection.facts.duration(), "recordings": selection.facts.recordings, "scale": scale, "quality": quality })
    });
    let functions = comparison.functions.iter().map(|function| {
        json!({
            "function": function.name.text, "label": function.name.label(),
            "module": Some(&function.module).filter(|path| !path.is_empty()), "kernel": function.name.in_kernel,
            "was": function.was, "wait": function.name.is_wait, "idle": function.name.is_idle,
            "self": change(&function.own), "total": change(&function.total),
            "regression": fail_above.map(|percent| !function.name.is_idle && comparison.is_regression(&function.own, percent)),
        })
    });
    let obstacles = comparison.obstacles();
    json!({
        "event": comparison.sides[1].selection.facts.header.metric.as_ref().map(|metric| &metric.event),
        "unit": comparison.unit().word(),
        "before": before,
        "after": after,
        "total": change(&comparison.total),
        "common": comparison.common,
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
    data.lead = headline(comparison);
    data.facts = vec![heading::title(&comparison.sides[1].selection)];
    data.facts.extend(heading::only(&comparison.sides[1].selection));
    data.notes = cautions(comparison);
    let has_idle = comparison.functions.iter().any(|function| function.name.is_idle);
    let idle = if has_idle { " Idle time is left out." } else { "" };
    data.notes.insert(0, format!("Grey frames, and changes marked ~, are within the noise.{idle}"));
    flame::write_page(&data, out)
}
