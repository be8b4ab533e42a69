//! `--syscalls`

use super::*;

case!(system_calls_are_counted_exactly_for_each_thread, Both, EachArch, Root, Alone, Tool("cc"));
fn system_calls_are_counted_exactly_for_each_thread() {
    let profile = Scratch::new().record(&["--syscalls", "--", &c("waits", &[]), "calls"]);
    let named = |name: &'static str| {
        let rows: Vec<&Value> =
            profile.info["syscalls"].as_array().unwrap().iter().filter(|row| row["name"] == name).collect();
        assert_eq!(rows.len(), 2, "{name} in {}", profile.info);
        rows
    };
    let own = |row: &Value, figure| profile.figure(&format!("{}-{figure}", row["tid"]));
    for row in named("getppid") {
        assert_eq!((number(row, "count"), number(row, "errors")), (own(row, "calls"), 0.0));
    }
    for row in named("dup3") {
        assert_eq!((number(row, "count"), number(row, "errors")), (own(row, "calls"), own(row, "calls")));
    }
    for row in named("nanosleep") {
        assert!(number(row, "count") == 1.0 && (200e6..=own(row, "slept")).contains(&number(row, "ns")), "{row}");
    }
}

case!(calls_that_the_kernel_hides_from_a_preempted_hook_are_counted_as_lost, Both, Root, Tool("cc"));
fn calls_that_the_kernel_hides_from_a_preempted_hook_are_counted_as_lost() {
    let profile = Scratch::new().record(&["--syscalls", "--", &c("preempted", &[])]);
    let rows = profile.info["syscalls"].as_array().unwrap().iter();
    let counted: f64 = rows.filter(|row| row["name"] == "getppid").map(|row| number(row, "count")).sum();
    let skipped = profile.info["losses"]["skipped-syscalls"].as_f64().unwrap_or(0.0);
    assert!((counted..=counted + skipped).contains(&profile.figure("calls")), "{counted} and {skipped} skipped");
}
