//! Distribution binaries, which have no frame pointers.

use crate::support::*;

/// A real program keeps reaching pages of code for the first time, and user space finishes those walks.
const KERNEL_SHARE: f64 = 0.95;

case!(python_is_complete_and_unwound_in_the_kernel, Host, Root, Installed("/usr/bin/python3", "python3"));
fn python_is_complete_and_unwound_in_the_kernel() {
    let script = "import json, time\nd = {str(i): [i, i / 3] for i in range(300)}\n\
        print('ready', flush=True)\nwhile True: json.loads(json.dumps(d))";
    let scratch = Scratch::new();
    let mut python = Running::start(scratch.command("/usr/bin/python3").args(["-c", script]));
    python.line();
    let recording = scratch.record_until_steady(&python, &[], KERNEL_SHARE);
    recording.assert_complete(NEARLY_ALL);
    recording.steady.assert_share(NEARLY_ALL, |_| true, |row| row.has("Py_BytesMain"));
}

case!(redis_is_complete_and_unwound_in_the_kernel, Host, Root, Tool("redis-server"), Tool("redis-benchmark"));
fn redis_is_complete_and_unwound_in_the_kernel() {
    let scratch = Scratch::new();
    let server =
        Running::start(scratch.command("redis-server").args(["--port", "0", "--unixsocket", "s", "--save", ""]));
    wait_until("redis listens", || scratch.path("s").exists());
    let _load =
        Running::start(scratch.command("redis-benchmark").args(["-s", "s", "-l", "-q", "-n", "20000", "--csv"]));
    let recording = scratch.record_until_steady(&server, &[], KERNEL_SHARE);
    recording.assert_complete(NEARLY_ALL);
    recording.steady.assert_share(NEARLY_ALL, |row| row.tid == row.pid, |row| row.passes(&["main", "aeMain"]));
}
