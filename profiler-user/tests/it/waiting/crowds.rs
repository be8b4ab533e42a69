//! Hundreds and thousands of threads that wait at once.

use super::*;

fn record_crowd(frequency: &str, mode: &str, count: usize) -> Profile {
    let crowd = [&c("crowd", &[]), mode, &count.to_string()];
    let profile = Scratch::new().record(&[&["--off-cpu", "-F", frequency, "--"], &crowd[..]].concat());
    assert_eq!(members(&profile).count(), count, "{}", profile.info["losses"]);
    profile
}

fn members(profile: &Profile) -> impl Iterator<Item = &Value> {
    threads(profile).iter().filter(|thread| thread["comm"] == "member")
}

fn total(profile: &Profile, key: &str) -> f64 {
    members(profile).map(|thread| number(thread, key)).sum()
}

fn assert_no_wait_is_lost(profile: &Profile) {
    let losses = &profile.info["losses"];
    assert!(losses["threads"].is_null() && losses["waits"].is_null(), "{losses}");
    let (blocked, runnable) = (total(profile, "blocked_ns"), total(profile, "runnable_ns"));
    // A thread's own figure has its delay after the barrier too, and the ledger's its delay before the start.
    // The 2% is for the locks that the threads wait for as they start and exit.
    let waited = profile.figure("waited");
    assert!((waited - runnable - total(profile, "running_ns")..waited * 1.02 + runnable).contains(&blocked));
    // Each wait at the barrier is long enough to be exact. The threads' other waits are a small part, and sampled.
    let with_stacks = profile.weight(|row| row.state == "blocked" && row.comm == "member");
    assert_near("the waits with stacks", with_stacks, blocked, blocked * 0.01);
}

case!(threads_that_one_barrier_wakes_lose_nothing_at_a_low_rate, Both, Root, Tool("cc"));
fn threads_that_one_barrier_wakes_lose_nothing_at_a_low_rate() {
    let profile = record_crowd("19", "barrier", 500);
    assert_no_wait_is_lost(&profile);
}

case!(ten_thousand_threads_lose_nothing_while_no_one_empties_the_rings, Host, Root, Alone, Tool("cc"));
fn ten_thousand_threads_lose_nothing_while_no_one_empties_the_rings() {
    assert_no_wait_is_lost(&record_crowd("99", "stalled-barrier", 10_000));
}

case!(no_sleep_is_booked_as_running, Host, Root, Tool("cc"));
fn no_sleep_is_booked_as_running() {
    let profile = record_crowd("999", "sleepers", 300);
    // A sleep is 100 ms. The threads' own clocks leave out their exits, and what a hypervisor stole.
    let allowed = 90e6 + profile.stolen_ns();
    assert_near("the running time", total(&profile, "running_ns"), profile.figure("ran"), allowed);
    assert_eq!(profile.info["mismatches"], serde_json::json!([]));
}
