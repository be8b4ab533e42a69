//! Containers and pods, as cgroups and as the files that containerd keeps.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::targets::spinners;
use crate::support::*;

/// Returns the file that takes its processes.
fn make_container(digit: &str, pod: &str, name: &str) -> PathBuf {
    let id = digit.repeat(64);
    let bundle = Path::new("/run/containerd/io.containerd.runtime.v2.task/k8s.io").join(&id);
    let annotations = serde_json::json!({
        "io.kubernetes.cri.container-name": name, "io.kubernetes.cri.image-name": "shop:2",
        "io.kubernetes.cri.sandbox-name": pod, "io.kubernetes.cri.sandbox-namespace": "prod",
    });
    let cgroup = PathBuf::from(format!("/sys/fs/cgroup/kubepods/pod{}/{id}", pod.len()));
    [&bundle, &cgroup].into_iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    fs::write(bundle.join("config.json"), serde_json::json!({ "annotations": annotations }).to_string()).unwrap();
    cgroup.join("cgroup.procs")
}

fn places(profile: &Profile) -> Vec<String> {
    let place =
        |row: &Row| ["service", "container"].map(|key| row.labels.get(key).cloned().unwrap_or_default()).join("/");
    Vec::from_iter(BTreeSet::from_iter(profile.rows.iter().map(place)))
}

case!(
    containers_and_pods_are_targets_and_labels_also_from_a_cgroup_namespace,
    Guest,
    Root,
    Tool("cc"),
    Tool("unshare")
);
fn containers_and_pods_are_targets_and_labels_also_from_a_cgroup_namespace() {
    let scratch = Scratch::new();
    let cart = "cart-6d4b75cb6d-4mtdm";
    let containers = [("a", cart, "web"), ("b", cart, "proxy"), ("c", "db-0", "web")];
    let _busy = Vec::from_iter((0..).zip(containers).map(|(cpu, (digit, pod, name))| {
        let (process, _) = spinners(&scratch, &[&format!("busy:{cpu}")], 1, 4000 + cpu);
        fs::write(make_container(digit, pod, name), process.pid()).unwrap();
        process
    }));
    let briefly = ["-d", "0.5", "-F", "49", "--no-kernel"];
    assert_eq!(places(&scratch.record(&[&briefly[..], &["--container", "web", "--pod", "db-0"]].concat())), ["db/web"]);

    let own = make_container("d", "spent-x7k2p", "agent");
    let confined = format!("echo $$ > {}; exec unshare --cgroup \"$@\"", own.display());
    let mut command = scratch.command("sh");
    command.args(["-c", &confined, "sh", env!("CARGO_BIN_EXE_spent"), "record", "--off-cpu"]).args(briefly);
    run(command.args(["--pod", &format!("prod/{cart}"), "--pod", "db-0"])).succeeded();
    let all = scratch.profile(&[]);
    assert_eq!(places(&all), ["cart/proxy", "cart/web", "db/web"]);
    assert!(all.rows.iter().all(|row| row.cgroup.as_ref().unwrap().starts_with("/kubepods/pod")));
    assert!(all.rows.iter().all(|row| row.labels["image"] == "shop:2" && row.labels["namespace"] == "prod"));
    let flags = ["--where", "container=web", "--where", "service=cart", "--where", "Service=other"];
    assert_eq!(places(&scratch.profile(&flags)), ["cart/web"]);
    let screen = scratch.spent(&["report", "--by", "pod,container"]).succeeded().stdout;
    assert!(screen.lines().any(|line| line.contains("db-0") && line.contains("web")), "{screen}");
}

case!(a_process_that_is_gone_before_it_is_seen_has_its_containers_labels, Guest, Root);
fn a_process_that_is_gone_before_it_is_seen_has_its_containers_labels() {
    let (scratch, probe) = (Scratch::new(), make_container("e", "probe-1", "check"));
    // The recorder is COMMAND's parent.
    let script = format!("kill -STOP $PPID; sh -c 'echo $$ > {}; exec sleep 0'; kill -CONT $PPID", probe.display());
    let profile = scratch.record(&["-e", "page-faults", "-c", "4", "--no-kernel", "--", "sh", "-c", &script]);
    assert_eq!(places(&scratch.profile(&["--comm", "sleep", "--where", "command=sleep"])), ["probe/check"]);
    assert!(profile.weight(|row| row.comm == "sh" && !row.labels.contains_key("container")) > 0.0);
}

case!(
    cpus_are_found_behind_a_containers_fake_of_them,
    Host,
    Root,
    Tool("unshare"),
    Tool("taskset"),
    Tool("cc"),
    Cpus(2)
);
fn cpus_are_found_behind_a_containers_fake_of_them() {
    let scratch = Scratch::new();
    fs::write(scratch.path("stat"), "cpu  1 0 0 0 0 0 0 0\ncpu0 1 0 0 0 0 0 0 0\n").unwrap();
    let script = "mount --bind stat /proc/stat && \"$0\" record -- taskset -c 1 \"$1\" 100";
    let mut command = scratch.command("unshare");
    command.args([
        "--pid",
        "--fork",
        "--mount-proc",
        "sh",
        "-c",
        script,
        env!("CARGO_BIN_EXE_spent"),
        &c("service", &[]),
    ]);
    run(&mut command).succeeded();
    assert!(scratch.profile(&[]).weight(|row| row.cpu == 1 && row.has("serve")) > 0.0);
}
