//! How many times each command ran, and for how long.

use super::*;

/// The number of processes and their mean life in seconds, from a command's row in the report.
#[track_caller]
fn runs_of(report: &str, command: &str) -> (u32, f64) {
    let mut table = report.lines().skip_while(|line| !line.contains("MEAN LIFE"));
    let row = table.find(|line| line.split_whitespace().next() == Some(command));
    let cells = Vec::from_iter(row.unwrap_or_else(|| panic!("no {command} in {report}")).split_whitespace());
    let unit = [("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)].into_iter().find(|(name, _)| *name == cells[3]).unwrap().1;
    (cells[1].parse().unwrap(), cells[2].parse::<f64>().unwrap() * unit)
}

case!(every_short_run_of_a_command_is_counted_once, Host, Root, Tool("bash"));
fn every_short_run_of_a_command_is_counted_once() {
    let script = "for i in {1..200}; do /bin/true; done; sleep 0.5; true";
    for flags in [&[][..], &["--off-cpu"]] {
        let scratch = Scratch::new();
        let seconds = scratch.record(&[flags, &["--", "bash", "-c", script]].concat()).count("duration_ns") / 1e9;
        let report = scratch.spent(&["report"]).succeeded().stdout;
        let ((shells, shells_life), (runs, runs_life)) = (runs_of(&report, "bash"), runs_of(&report, "true"));
        assert_eq!((shells, runs), (1, 200), "{report}");
        // The runs and the sleep follow each other within the shell's life. The report rounds to three digits.
        assert!(200.0 * runs_life + 0.5 <= shells_life * 1.01 && shells_life <= seconds * 1.01, "{report}");
    }
}

case!(the_runs_of_a_command_are_told_apart_and_their_lives_add_up_through_an_exec, Host, Root);
fn the_runs_of_a_command_are_told_apart_and_their_lives_add_up_through_an_exec() {
    let (scratch, script) =
        (Scratch::new(), "for f in a.c b.c; do touch $f; sh -c \"sleep 0.2; exec cat $f\" & done; wait");
    scratch.record(&["--off-cpu", "-F", "9999", "--", "sh", "-c", script]);
    let report = scratch.spent(&["report", "--limit", "0"]).succeeded().stdout;
    let (runs, life) = runs_of(&report, "cat");
    let wall = report.lines().find(|line| line.starts_with("cat ")).unwrap().split_whitespace().nth(4).unwrap();
    // In milliseconds, to three digits.
    assert_near(
        "the wall time",
        wall.parse().unwrap(),
        f64::from(runs) * life * 1e3,
        0.01 * f64::from(runs) * life * 1e3,
    );
    let processes = scratch.spent(&["report", "--by", "process"]).succeeded().stdout;
    for file in ["a.c", "b.c"] {
        assert!(processes.lines().any(|row| row.contains(" cat ") && row.contains(file)), "{processes}");
    }
}

case!(forks_that_are_never_sampled_count_too, Host, Root);
fn forks_that_are_never_sampled_count_too() {
    let processes = record_late(&Scratch::new(), "for i in 1 2 3 4 5 6 7 8 9 10; do (exit); done");
    assert_eq!(processes.iter().filter(|process| process.start_ns.is_some()).count(), 10);
}
