//! Distribution binaries, which have no frame pointers.

use crate::support::*;

fn assert_complete_and_mostly_unwound_in_the_kernel(profile: &Profile) {
    profile.assert_share(0.99, |_| true, |row| row.complete);
    assert!(profile.count("unwound_in_kernel") > 0.9 * profile.count("samples"), "{}", profile.info);
}

case!(python_is_complete_and_unwound_in_the_kernel, Host, Root, Installed("/usr/bin/python3", "python3"));
fn python_is_complete_and_unwound_in_the_kernel() {
    let script = "import json, time\nd = {str(i): [i, i / 3] for i in range(300)}\n\
        while time.process_time() < 5: json.loads(json.dumps(d))";
    let profile = Scratch::new().record(&["--", "/usr/bin/python3", "-c", script]);
    assert_complete_and_mostly_unwound_in_the_kernel(&profile);
    profile.assert_share(0.98, |_| true, |row| row.has("Py_BytesMain"));
}

case!(redis_is_complete_and_unwound_in_the_kernel, Host, Root, Tool("redis-server"), Tool("redis-benchmark"));
fn redis_is_complete_and_unwound_in_the_kernel() {
    let scratch = Scratch::new();
    let server =
        Running::start(scratch.command("redis-server").args(["--port", "0", "--unixsocket", "s", "--save", ""]));
    wait_until("redis listens", || scratch.path("s").exists());
    let _load =
        Running::start(scratch.command("redis-benchmark").args(["-s", "s", "-l", "-q", "-n", "20000", "--csv"]));
    let profile = scratch.record(&["-p", &server.pid(), "-d", "5"]);
    assert_complete_and_mostly_unwound_in_the_kernel(&profile);
    profile.assert_share(0.98, |row| row.tid == row.pid, |row| row.passes(&["main", "aeMain"]));
}
