//! Events, privileges and what the machine allows.

mod events;
mod manual;
mod obstacles;
mod privileges;

use crate::support::{Ran, Setting};

fn sysctl(name: &str, value: &str) -> Setting {
    Setting::change(&format!("/proc/sys/kernel/{name}"), value)
}

/// Asserts that `spent` failed with a single line that has all of these words.
#[track_caller]
fn assert_refused(ran: &Ran, words: &[&str]) {
    assert!(ran.status != 0 && ran.stderr.lines().count() == 1, "{ran:?}");
    assert!(words.iter().all(|word| ran.stderr.contains(word)), "{words:?} should be in {ran:?}");
}

/// Asserts that `spent doctor` gave a topic this mark, and returns what it said.
#[track_caller]
fn diagnosis<'a>(doctor: &'a Ran, mark: &str, topic: &str) -> &'a str {
    let found = doctor.stdout.split_once(&format!("{mark:4}  {topic:12}  "));
    let rest = found.unwrap_or_else(|| panic!("no {mark} for {topic} in\n{}", doctor.stdout)).1;
    let next_topic = rest.match_indices('\n').find(|(at, _)| !rest[at + 1..].starts_with(' '));
    &rest[..next_topic.unwrap().0]
}
