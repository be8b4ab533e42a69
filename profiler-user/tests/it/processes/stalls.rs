//! A worker that is stalled on one process's file holds up no other process.

use super::*;

fn lacks_fanotify() -> Option<String> {
    let has_limits = std::path::Path::new("/proc/sys/fs/fanotify").exists();
    (!has_limits).then(|| "the kernel has no fanotify".to_owned())
}

case!(a_binary_that_takes_2_s_to_open_costs_no_process_a_sample, Host, Root, Alone, Tool("cc"), Check(lacks_fanotify));
fn a_binary_that_takes_2_s_to_open_costs_no_process_a_sample() {
    let (scratch, program) = (Scratch::new(), c("stalled", &[]));
    fs::copy(&program, scratch.path("slow")).unwrap();
    let mut workload = start_stepped(scratch.command(&program).arg("./slow"));
    pin_to_one_cpu(&workload);
    let recorder = scratch.start_recording(&["-e", "page-faults", "-c", "1", "--mode", "user", "-p", &workload.pid()]);
    assert_eq!(step(&mut workload), "faults 20000");
    let profile = stop(&scratch, recorder);

    let faults =
        |command| profile.weight(|row| row.comm == command && row.complete && row.passes(&["descend", "touch"]));
    assert_eq!([faults("stalled"), faults("slow")], [20_000.0, 100.0], "{}", profile.info);
}
