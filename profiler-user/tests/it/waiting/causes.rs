//! What a wait was for, and who ended it.

use super::*;

fn says(reason: &str, syscall: &str) -> impl Fn(&Row) -> bool {
    move |row| row.complete && row.reason.as_deref() == Some(reason) && row.syscall.as_deref().unwrap_or("") == syscall
}

case!(a_remote_call_is_charged_to_its_function_its_system_call_and_its_peer, Both, EachArch, Root, Tool("cc"));
fn a_remote_call_is_charged_to_its_function_its_system_call_and_its_peer() {
    let scratch = Scratch::new();
    let profile = record(&scratch, &[], &["remote-calls"]);
    let peer = format!("127.0.0.1:{}", profile.figure("port"));
    for (function, reason, syscall) in [
        ("call_with_recv", "network", "recvfrom"),
        ("call_with_poll", "poll", if cfg!(target_arch = "aarch64") { "ppoll" } else { "poll" }),
        ("call_with_select", "poll", "pselect6"),
    ] {
        let is_the_call = |row: &Row| says(reason, syscall)(row) && row.object.as_ref() == Some(&peer);
        let is_its_delay = |row: &Row| {
            row.state == "runnable"
                && row.user_leaf().is_some_and(|leaf| !leaf.function.as_ref().is_some_and(|name| name.contains("send")))
        };
        let waited = profile.weight(|row| row.has(function) && (is_the_call(row) || is_its_delay(row)));
        // Short delays are sampled, so each of the 20 calls can be off by a fraction of a millisecond.
        assert_near(function, waited, profile.figure(function), profile.figure(function) * 0.03);
        // The rest is the wait for the socket's lock, in `send`.
        profile.assert_share(0.97, is_blocked_in(function), is_the_call);
        // On a busy machine the kernel may leave a packet to ksoftirqd, which then wakes the caller.
        profile.assert_share(0.9, is_blocked_in(function), |row| {
            row.waker
                .as_ref()
                .is_some_and(|waker| waker.kind == "task" && waker.stack.iter().any(|frame| frame.is("serve")))
        });
    }
    let is_user_time = |row: &Row| row.state == "running" && row.stack.iter().all(|frame| frame.kind != "kernel");
    scratch.profile(&["--mode", "user"]).assert_share(1.0, |_| true, is_user_time);
}

case!(recording_user_mode_keeps_the_ledger_and_no_waits, Host, Root, Tool("cc"));
fn recording_user_mode_keeps_the_ledger_and_no_waits() {
    let profile = record(&Scratch::new(), &["--mode", "user"], &["remote-calls"]);
    profile.assert_share(1.0, |_| true, |row| row.state == "running");
    assert!(threads(&profile).iter().all(|thread| number(thread, "blocked_ns") > 0.5e9));
}

case!(a_poll_on_a_listening_unix_socket_is_idle_and_one_on_a_connection_is_not, Host, Root, Tool("cc"));
fn a_poll_on_a_listening_unix_socket_is_idle_and_one_on_a_connection_is_not() {
    let scratch = Scratch::new();
    record(&scratch, &[], &["unix-polls"]);
    let report: Value = serde_json::from_str(&scratch.spent(&["report", "--json"]).stdout).unwrap();
    let is_idle =
        |from| !report["waits"].as_array().unwrap().iter().find(|it| it["from"] == from).unwrap()["for_work"].is_null();
    assert_eq!(["await_client", "await_reply"].map(is_idle), [true, false]);
}

case!(the_waker_is_the_task_or_the_timer_and_never_the_bystander, Both, EachArch, Root, Tool("cc"));
fn the_waker_is_the_task_or_the_timer_and_never_the_bystander() {
    let profile = record(&Scratch::new(), &[], &["wakers"]);
    profile.assert_share(NEARLY_ALL, is_blocked_in("on_pipe"), |row| {
        let waker = row.waker.as_ref().unwrap();
        says("pipe", "read")(row)
            && (waker.kind.as_str(), waker.comm.as_deref()) == ("task", Some("producer"))
            && waker.tid != Some(row.tid)
            && waker.stack.iter().any(|frame| frame.is("hand_over"))
    });
    // A wake-up that the kernel hid has no waker, and must have been counted.
    let is_unseen = |row: &Row| row.waker.as_ref().is_some_and(|waker| waker.kind == "unknown");
    let unseen = profile.rows.iter().filter(|row| is_blocked_in("on_timer")(row) && is_unseen(row));
    assert!(unseen.count() as u64 <= profile.missed_switches(), "{}", profile.info);
    let is_seen_sleep = |row: &Row| is_blocked_in("on_timer")(row) && !is_unseen(row);
    profile.assert_share(NEARLY_ALL, is_seen_sleep, |row| {
        let waker = row.waker.as_ref().unwrap();
        says("sleep", "clock_nanosleep")(row)
            && (waker.kind.as_str(), waker.tid) == ("timer", None)
            && waker.stack.iter().all(|frame| frame.kind == "kernel")
    });

    let leaves = profile
        .rows
        .iter()
        .filter(|row| row.state != "running")
        .flat_map(|row| [row.stack.last(), row.waker.as_ref().and_then(|waker| waker.stack.last())]);
    for leaf in leaves.flatten() {
        let name = leaf.function.as_deref().unwrap();
        assert!(!["bpf", "trace", "probe"].iter().any(|hook| name.contains(hook)), "{name} is the profiler's own");
    }
}

fn has_no_disk() -> Option<String> {
    const IN_MEMORY: [i64; 2] = [libc::TMPFS_MAGIC, 0x8584_58f6];
    let file_system = rustix::fs::statfs(env!("CARGO_TARGET_TMPDIR")).unwrap().f_type;
    IN_MEMORY.contains(&file_system).then(|| "the target folder is not on a disk".to_owned())
}

case!(each_kind_of_wait_has_its_reason_even_without_kernel_frames, Host, Root, Tool("cc"), Check(has_no_disk));
fn each_kind_of_wait_has_its_reason_even_without_kernel_frames() {
    let folder = std::fs::canonicalize(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = folder.join("flushed file").into_os_string().into_string().unwrap();
    let profile = record(&Scratch::new(), &["--no-kernel"], &["reasons", &path]);
    let parent = profile.rows.iter().find(|row| row.has("on_epoll")).unwrap().pid;
    profile.assert_share(NEARLY_ALL, |row| is_blocked_in("on_child")(row) && row.pid == parent, says("child", "wait4"));
    profile.assert_share(NEARLY_ALL, is_blocked_in("on_epoll"), says("poll", "epoll_wait"));
    // `write` and `posix_fadvise` may wait for the disk too, for as long as other processes keep it busy.
    let is_in_call =
        |row: &Row, call: &str| row.user_leaf().unwrap().function.as_ref().is_some_and(|it| it.contains(call));
    profile.assert_share(
        NEARLY_ALL,
        |row| is_blocked_in("on_flush")(row) && is_in_call(row, "fdatasync"),
        |row| says("disk", "fdatasync")(row) && row.object.as_ref() == Some(&path),
    );
    let is_faulting = |row: &Row| is_blocked_in("on_fault")(row) && is_in_call(row, "on_fault");
    profile.assert_share(NEARLY_ALL, is_faulting, says("page-fault", ""));

    profile.assert_share(
        NEARLY_ALL,
        |row| row.user_leaf().is_some(),
        |row| row.stack.iter().all(|frame| frame.kind != "kernel"),
    );
}
