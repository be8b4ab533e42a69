//! Programs that follow the clock, and clocks that are set ahead.

use crate::support::*;

// Other tasks' timers also follow the clock, and would take more of one half of the loop than of the other.
case!(a_loop_with_the_samplers_period_gets_its_true_share, Host, Root, Alone, Tool("cc"));
fn a_loop_with_the_samplers_period_gets_its_true_share() {
    for (rate, period) in [(["-F", "1000"], "1000000"), (["-c", "1000000"], "1000000"), (["-F", "100"], "10000000")] {
        let profile = Scratch::new().record(&[rate[0], rate[1], "--", &c("periodic", &[]), period]);
        let share = profile.weight(|row| row.has("early")) / profile.weight(|row| row.has("early") || row.has("late"));
        // The margin is two standard deviations, and one run in twenty may miss it. No run misses twice that.
        assert_near(&format!("the share at {rate:?}"), share, 0.5, 2.0 * profile.count("share_margin"));
    }
}

fn lacks_time_namespaces() -> Option<String> {
    (!std::path::Path::new("/proc/self/ns/time").exists()).then(|| "the kernel has no time namespaces".to_owned())
}

case!(a_time_namespace_changes_nothing, Both, Root, Tool("cc"), Tool("unshare"), Check(lacks_time_namespaces));
fn a_time_namespace_changes_nothing() {
    for offset in ["--monotonic=100000", "--monotonic=-1"] {
        let scratch = Scratch::new();
        let record = [env!("CARGO_BIN_EXE_spent"), "record", "--off-cpu", "--", &c("crowd", &[]), "sleepers", "1"];
        let ran = run(scratch.command("unshare").args(["--time", "--fork", offset]).args(record)).succeeded();
        let naps = |profile: &Profile| profile.weight(|row| row.has("naps"));
        // The rest is the sampled part: a few short delays, and a little CPU time.
        assert_near(offset, naps(&scratch.profile(&[])), ran.figure("waited"), 0.05 * ran.figure("waited"));
        // The ten naps take a second or more, so they can't all lie in the first half of one.
        assert!(naps(&scratch.profile(&["--from", "0.5s"])) > 0.45e9);
    }
}
