//! Recording as a user other than root.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::{assert_refused, diagnosis, sysctl};
use crate::support::*;

const LEAST: &str = "+bpf,+perfmon";
const AS_GOOD_AS_ROOT: &str = "+bpf,+perfmon,+sys_ptrace,+dac_read_search,+checkpoint_restore,+syslog";

/// A folder that `nobody` can write to, with copies of `spent` and a workload that it can run.
fn open_folder() -> Scratch {
    let scratch = Scratch::new();
    fs::set_permissions(scratch.path("."), fs::Permissions::from_mode(0o777)).unwrap();
    fs::copy(env!("CARGO_BIN_EXE_spent"), scratch.path("spent")).unwrap();
    fs::copy(c("user_and_kernel", &[]), scratch.path("busy")).unwrap();
    scratch
}

fn as_nobody(scratch: &Scratch, capabilities: &str, arguments: &[&str]) -> Ran {
    let mut setpriv = scratch.command("setpriv");
    setpriv.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
    run(setpriv.args(["--inh-caps", capabilities, "--ambient-caps", capabilities, "./spent"]).args(arguments))
}

#[track_caller]
fn assert_whole_stacks(profile: &Profile) {
    profile.assert_share(NEARLY_ALL, |row| row.has("work"), |row| row.complete && row.passes(&["main", "work"]));
}

case!(a_plain_user_is_told_to_use_sudo, Host, Root, Tool("setpriv"), Tool("cc"));
fn a_plain_user_is_told_to_use_sudo() {
    let scratch = open_folder();
    assert_refused(&as_nobody(&scratch, "-all", &["record", "--", "true"]), &["CAP_BPF and CAP_PERFMON", "sudo"]);
    assert_refused(&as_nobody(&scratch, "+bpf", &["record", "--", "true"]), &["lacks CAP_PERFMON;"]);
    assert_refused(&as_nobody(&scratch, "+perfmon", &["record", "--", "true"]), &["lacks CAP_BPF;"]);
    assert!(diagnosis(&as_nobody(&scratch, "-all", &["doctor"]), "FAIL", "privileges").contains("sudo"));
}

case!(debians_stricter_setting_is_named_as_the_obstacle, Guest, Root, Tool("setpriv"), Tool("cc"));
fn debians_stricter_setting_is_named_as_the_obstacle() {
    let _debian = sysctl("perf_event_paranoid", "3");
    let ran = as_nobody(&open_folder(), LEAST, &["record", "--", "true"]);
    assert_refused(&ran, &["perf_event_paranoid=3", "sysctl kernel.perf_event_paranoid=2"]);
}

case!(two_capabilities_record_a_command, Guest, Root, Tool("setpriv"), Tool("cc"));
fn two_capabilities_record_a_command() {
    let _upstream = sysctl("perf_event_paranoid", "2");
    let scratch = open_folder();
    as_nobody(&scratch, LEAST, &["record", "--", "./busy", "200"]).succeeded();
    assert_whole_stacks(&scratch.profile(&[]));
    assert!(
        diagnosis(&as_nobody(&scratch, LEAST, &["doctor"]).succeeded(), "note", "access").contains("CAP_SYS_PTRACE")
    );
}

case!(two_capabilities_on_the_binary_record_a_command, Guest, Root, Tool("setpriv"), Tool("setcap"), Tool("cc"));
fn two_capabilities_on_the_binary_record_a_command() {
    let _upstream = sysctl("perf_event_paranoid", "2");
    let scratch = open_folder();
    run(scratch.command("setcap").args(["cap_bpf,cap_perfmon+ep", "spent"])).succeeded();
    as_nobody(&scratch, "-all", &["record", "--", "./busy", "200"]).succeeded();
    assert_whole_stacks(&scratch.profile(&[]));
}

case!(six_capabilities_name_all_of_another_users_process, Guest, Root, Tool("setpriv"), Tool("cc"));
fn six_capabilities_name_all_of_another_users_process() {
    let _upstream = sysctl("perf_event_paranoid", "2");
    let scratch = open_folder();
    fs::set_permissions(scratch.path("busy"), fs::Permissions::from_mode(0o700)).unwrap();
    let mut busy = Running::start(scratch.command("./busy").arg("600000"));
    busy.line();
    fs::remove_file(scratch.path("busy")).unwrap();

    as_nobody(&scratch, AS_GOOD_AS_ROOT, &["record", "-p", &busy.pid(), "-d", "1"]).succeeded();
    let profile = scratch.profile(&[]);
    assert_whole_stacks(&profile);
    let mut frames = profile.rows.iter().flat_map(|row| &row.stack);
    assert!(frames.any(|frame| frame.kind == "kernel" && frame.function.is_some()));
}
