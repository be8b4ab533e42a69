//! Kernels that cannot be profiled. Each obstacle is staged for one process, and the machine stays as it is.

use super::{assert_refused, diagnosis, sysctl};
use crate::support::*;

const SPENT: &str = env!("CARGO_BIN_EXE_spent");

/// Asserts that both `record` and `doctor`, run under `wrapper`, give this cause and remedy.
#[track_caller]
fn assert_obstacle(wrapper: &[&str], topic: &str, words: &[&str]) {
    let scratch = Scratch::new();
    let spent = |arguments: &[&str]| run(scratch.command(wrapper[0]).args(&wrapper[1..]).arg(SPENT).args(arguments));
    let record = spent(&["record", "-e", "cpu-clock", "--", "touch", "ran"]);
    assert_refused(&record, words);
    assert_eq!(record.status, 125);
    assert!(!scratch.path("ran").exists() && !scratch.path("profile.spent").exists());

    let doctor = spent(&["doctor"]);
    assert_eq!(doctor.status, 1);
    assert!(words.iter().all(|word| diagnosis(&doctor, "FAIL", topic).contains(word)), "{}", doctor.stdout);
}

case!(a_low_version_number_is_no_obstacle, Host, Root, Tool("setarch"));
fn a_low_version_number_is_no_obstacle() {
    let scratch = Scratch::new();
    run(scratch.command("setarch").args(["--uname-2.6", SPENT, "record", "--", "true"])).succeeded();
    assert!(scratch.profile(&[]).info["kernel"].as_str().unwrap().starts_with("2.6"));
}

case!(a_kernel_that_lacks_a_feature_is_told_which, Host, Root, Tool("unshare"));
fn a_kernel_that_lacks_a_feature_is_told_which() {
    let stage = r#"LC_ALL=C sed s/BPF_FUNC_loop/BPF_FUNC_gone/ /sys/kernel/btf/vmlinux >btf &&
        mount --bind btf /sys/kernel/btf/vmlinux && exec "$0" "$@""#;
    assert_obstacle(&["unshare", "--mount", "sh", "-c", stage], "features", &["bpf_loop", "5.17", "6.1 or later"]);
}

case!(a_kernel_without_btf_is_refused, Host, Root, Tool("unshare"));
fn a_kernel_without_btf_is_refused() {
    let hide = r#"mount -t tmpfs none /sys/kernel/btf && exec "$0" "$@""#;
    assert_obstacle(&["unshare", "--mount", "sh", "-c", hide], "BTF", &["btf/vmlinux", "CONFIG_DEBUG_INFO_BTF=y"]);
}

// Real lockdown lasts until the next boot, and would fail every test after this one.
case!(confidentiality_lockdown_is_refused, Guest, Root, Tool("unshare"));
fn confidentiality_lockdown_is_refused() {
    let stage = r#"echo 'none integrity [confidentiality]' >mode &&
        mount --bind mode /sys/kernel/security/lockdown && exec "$0" "$@""#;
    assert_obstacle(&["unshare", "--mount", "sh", "-c", stage], "lockdown", &["confidentiality", "lockdown=integrity"]);
}

case!(a_user_namespace_is_refused, Guest, Root, Tool("unshare"));
fn a_user_namespace_is_refused() {
    assert_obstacle(&["unshare", "--map-root-user"], "privileges", &["user namespace", "on the host"]);
}

case!(root_without_the_capabilities_is_told_which, Host, Root, Tool("setpriv"));
fn root_without_the_capabilities_is_told_which() {
    let without = |dropped| ["setpriv", "--bounding-set", dropped];
    assert_obstacle(&without("-sys_admin,-bpf"), "privileges", &["lacks CAP_BPF", "--cap-add BPF,"]);
    assert_obstacle(&without("-sys_admin,-perfmon"), "privileges", &["lacks CAP_PERFMON", "--cap-add PERFMON,"]);
}

case!(the_doctor_passes_a_machine_that_can_record, Both, EachArch, Root);
fn the_doctor_passes_a_machine_that_can_record() {
    let doctor = Scratch::new().spent(&["doctor"]).succeeded();
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    assert_eq!(diagnosis(&doctor, "ok", "kernel"), format!("Linux {}", release.trim()));
    assert_eq!(diagnosis(&doctor, "ok", "privileges"), "root");
    assert!(doctor.stdout.ends_with("Ready to record.\n") && !doctor.stdout.contains('\x1b'));
}

case!(the_doctor_notes_settings_that_spoil_a_profile, Guest, Root);
fn the_doctor_notes_settings_that_spoil_a_profile() {
    let _settings = [sysctl("kptr_restrict", "2"), sysctl("perf_event_max_sample_rate", "500")];
    let doctor = Scratch::new().spent(&["doctor"]);
    assert_eq!(doctor.status, 0);
    assert!(diagnosis(&doctor, "note", "kernel names").contains("kernel.kptr_restrict=1"));
    assert!(diagnosis(&doctor, "note", "sample rate").contains("500 Hz"));
}

case!(
    the_doctor_sees_whether_libc_has_a_debug_file,
    Host,
    Root,
    Tool("unshare"),
    Installed("/usr/share/doc/libc6-dbg", "libc6-dbg")
);
fn the_doctor_sees_whether_libc_has_a_debug_file() {
    let scratch = Scratch::new();
    assert!(diagnosis(&scratch.spent(&["doctor"]), "ok", "libc lines").contains("is installed"));
    let hide = r#"mount -t tmpfs none /usr/lib/debug && exec "$0" doctor"#;
    let doctor = run(scratch.command("unshare").args(["--mount", "sh", "-c", hide, SPENT]));
    assert!(diagnosis(&doctor, "note", "libc lines").contains("libc6-dbg"));
}
