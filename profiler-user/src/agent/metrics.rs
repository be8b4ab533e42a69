//! The agent's counters, served in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use anyhow::{Context, Result};
use spent_analysis::profile::{Recordings, Source, Truncation, Word};
use spent_analysis::query::{self, Quality, Select, Split, Threads};
use spent_recording::LossKind;

use super::folder::{Folder, Usage};
use super::own_cost::OwnCost;
use super::{endpoint, log_line};

#[derive(Clone, Default)]
pub struct Counts {
    pub is_paused: bool,
    pub samples: u64,
    waits: u64,
    losses: BTreeMap<LossKind, u64>,
    incomplete: BTreeMap<Truncation, u64>,
    windows: u64,
    window_bytes: u64,
    last_window_seconds: u64,
    pub windows_damaged: u64,
    pub windows_deleted: u64,
    pub windows_deleted_unsent: u64,
    pub full_disks: u64,
    pub windows_pushed: u64,
    pub windows_refused: u64,
    pub windows_expired: u64,
    pub pushed_bytes: u64,
    /// By `push::Failure`'s word.
    pub push_failures: BTreeMap<&'static str, u64>,
}

pub struct Metrics {
    counts: Mutex<Counts>,
    is_served: bool,
}

impl Metrics {
    pub fn new(is_served: bool) -> Self {
        Self { counts: Mutex::default(), is_served }
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Counts) -> T) -> T {
        change(&mut self.counts.lock().expect("nothing panics under this lock"))
    }

    /// Counts a window that was just finished.
    pub fn add_window(&self, path: &Path) {
        if self.is_served
            && let Err(error) = self.read_window(path)
        {
            log_line(error);
        }
    }

    fn read_window(&self, path: &Path) -> Result<()> {
        let split = Split { threads: Threads::Together, mixed_units: true, ..Split::default() };
        let selection = query::run(&Recordings::new(vec![Source::file(path)?])?, &Select::default(), split)?;
        let (quality, bytes) = (Quality::of(&selection), path.metadata()?.len());
        self.update(|counts| {
            counts.windows += 1;
            counts.window_bytes += bytes;
            counts.last_window_seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            counts.waits += quality.waits;
            quality
                .truncated
                .iter()
                .for_each(|(&truncation, more)| *counts.incomplete.entry(truncation).or_default() += more);
            selection.facts.losses.iter().for_each(|(&kind, more)| *counts.losses.entry(kind).or_default() += more);
        });
        Ok(())
    }
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn family(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    fn one(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, help);
        let _ = writeln!(self.0, "{name} {value}");
    }

    /// The labels' values need no escapes.
    fn by<'a>(&mut self, name: &str, help: &str, label: &str, values: impl IntoIterator<Item = (&'a str, u64)>) {
        self.family(name, help);
        for (word, value) in values {
            let _ = writeln!(self.0, "{name}{{{label}=\"{word}\"}} {value}");
        }
    }
}

/// Every value of an enumeration, so that the first loss shows as an increase.
fn with_zeros<K: TryFrom<i32> + Ord + Word + Copy>(counts: &BTreeMap<K, u64>) -> impl Iterator<Item = (&str, u64)> {
    let keys = (0..32).filter_map(|number| K::try_from(number).ok());
    keys.map(|key| (key.word(), counts.get(&key).copied().unwrap_or(0)))
}

#[rustfmt::skip]
fn page(counts: &Counts, usage: &Usage, cost: &OwnCost) -> String {
    let mut page = Page::default();
    page.one("spent_paused", "1 while the capture is paused.", u8::from(counts.is_paused));
    page.one("spent_samples_total", "CPU samples taken.", counts.samples);
    page.one("spent_waits_total", "Waits in filed windows.", counts.waits);
    page.by("spent_lost_total", "Records that were lost, in filed windows.", "kind", with_zeros(&counts.losses));
    page.by("spent_incomplete_stacks_total", "Incomplete stacks in filed windows.", "cause", with_zeros(&counts.incomplete));

    page.one("spent_windows_total", "Windows filed.", counts.windows);
    page.one("spent_window_bytes_total", "The size of the windows filed.", counts.window_bytes);
    page.one("spent_last_window_timestamp_seconds", "When the last window was filed.", counts.last_window_seconds);
    page.one("spent_windows_damaged_total", "Windows that could not be written whole.", counts.windows_damaged);
    page.one("spent_windows_deleted_total", "Old windows deleted.", counts.windows_deleted);
    page.one("spent_full_disk_total", "Windows that found the disk full.", counts.full_disks);
    page.one("spent_folder_windows", "The agent's windows in the folder.", usage.windows);
    page.one("spent_folder_bytes", "The size of the agent's windows in the folder.", usage.bytes);

    page.one("spent_push_queue_windows", "Windows that wait to be pushed.", usage.unsent);
    page.by("spent_push_windows_total", "Windows that left the queue.", "outcome", [
        ("sent", counts.windows_pushed),
        ("refused", counts.windows_refused),
        ("expired", counts.windows_expired),
        ("deleted", counts.windows_deleted_unsent),
    ]);
    page.one("spent_push_bytes_total", "The size of the requests that the server took.", counts.pushed_bytes);
    let failures = counts.push_failures.iter().map(|(&word, &count)| (word, count));
    page.by("spent_push_failures_total", "Requests that failed.", "cause", failures);

    page.one("process_cpu_seconds_total", "The agent's CPU time, without its eBPF programs.", cost.cpu.as_secs_f64());
    page.one("process_resident_memory_bytes", "The agent's resident memory.", cost.resident_bytes);
    page.one("process_open_fds", "The agent's open descriptors.", cost.descriptors);
    page.one("spent_bpf_map_bytes", "The kernel's memory for the eBPF maps.", cost.map_bytes);
    if !cost.program_time.is_zero() {
        page.one("spent_bpf_cpu_seconds_total", "The eBPF programs' CPU time.", cost.program_time.as_secs_f64());
    }
    page.0
}

pub fn serve(listener: TcpListener, metrics: Arc<Metrics>, folder: Arc<Folder>) -> Result<()> {
    let page = move || page(&metrics.update(|counts| counts.clone()), &folder.usage(), &OwnCost::now());
    endpoint::serve(listener, page).context("cannot serve the metrics")
}
