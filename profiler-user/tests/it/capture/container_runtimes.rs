//! Real containers, from images that the tests build: Podman's, and a kubelet's on containerd.

use std::collections::BTreeSet;
use std::fs;
use std::process::Stdio;

use serde_json::json;

use crate::support::*;

const SPENT: &str = env!("CARGO_BIN_EXE_spent");
const BRIEFLY: [&str; 5] = ["-d", "2", "-F", "49", "--no-kernel"];
const PODMAN: &str = "podman --storage-driver vfs --cgroup-manager cgroupfs --events-backend none --runtime crun";
/// The guest's kernel has none of the modules for networks, and its limits are lower than Podman's defaults.
const RUN: &str = "run --network none --ipc host --pids-limit -1 --ulimit nofile=4096:4096 --ulimit nproc=1000:1000 \
    --log-driver none";

fn shell(scratch: &Scratch, script: &str) -> String {
    run(scratch.command("sh").args(["-ec", script])).succeeded().stdout
}

/// Makes the image `localhost/shop:2`. Its one program is at a path that the host lacks.
fn import_image(scratch: &Scratch) {
    fs::create_dir(scratch.path("root")).unwrap();
    fs::copy(c("service", &["-static"]), scratch.path("root/shop-service")).unwrap();
    let entry = r#"--change 'ENTRYPOINT ["/shop-service", "900000"]'"#;
    shell(
        scratch,
        &format!(
            "mkdir -p /var/lib/containers /dev/mqueue; mount -t tmpfs none /var/lib/containers
        tar -C root -cf root.tar .; {PODMAN} import -q {entry} root.tar localhost/shop:2"
        ),
    );
}

fn values(profile: &Profile, label: &str) -> Vec<String> {
    let value = |row: &Row| row.labels.get(label).cloned().unwrap_or_default();
    Vec::from_iter(BTreeSet::from_iter(profile.rows.iter().map(value)))
}

#[track_caller]
fn assert_has_its_own_names_and_lines(profile: &Profile) {
    let is_serving = |frame: &Frame| frame.is("serve") && frame.line.is_some();
    profile.assert_share(0.5, |_| true, |row| row.complete && row.stack.iter().any(is_serving));
    assert_eq!(values(profile, "image"), ["localhost/shop:2"]);
}

case!(
    podmans_containers_are_told_apart_also_from_a_neighbour,
    Containers,
    Root,
    Tool("podman"),
    Tool("crun"),
    Tool("cc")
);
fn podmans_containers_are_told_apart_also_from_a_neighbour() {
    let scratch = Scratch::new();
    import_image(&scratch);
    shell(&scratch, &format!("for name in web jobs; do {PODMAN} {RUN} -d --name $name shop:2; done"));
    scratch.record(&BRIEFLY);
    assert_eq!(values(&scratch.profile(&["--comm", "shop-service"]), "container"), ["jobs", "web"]);
    let jobs = scratch.record(&[&BRIEFLY[..], &["--container", "jobs"]].concat());
    assert_eq!(values(&jobs, "service"), ["jobs"]);
    assert_has_its_own_names_and_lines(&jobs);

    // The flags are those of the manual. The host's libraries stand in for the image that it builds.
    let manual = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/containers.md")).unwrap();
    let flags = manual.split_once("-v /var/tmp:/out").unwrap().1.split_once("    spent record").unwrap().0;
    let mounts = format!(
        "-v /usr/lib:/usr/lib:ro -v /usr/lib64:/lib64:ro -v /usr/lib:/lib:ro -v {SPENT}:/spent:ro -v $PWD:/out"
    );
    let confined = format!("{PODMAN} {RUN} --rm --pid host --read-only {mounts} {flags} --entrypoint /spent shop:2");
    shell(
        &scratch,
        &format!(
            "echo 2 >/proc/sys/kernel/perf_event_paranoid
        {confined} record {} --container web -o /out/web.spent
        {PODMAN} rm --all --force --time 0",
            BRIEFLY.join(" ")
        ),
    );
    let web = scratch.profile_of("web.spent", &[]);
    assert_eq!(values(&web, "container"), ["web"]);
    assert_has_its_own_names_and_lines(&web);
}

const CONTAINERD_SETTINGS: &str = r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/shop:2"
  disable_apparmor = true
  restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".containerd]
  snapshotter = "native"
"#;

fn start_daemon(scratch: &Scratch, program: &str, arguments: &[&str]) -> Running {
    Running::start(scratch.command(program).args(arguments).stderr(Stdio::inherit()))
}

/// With no API server, a kubelet runs the pods in a folder, and adds the node's name to theirs.
fn start_kubelet(scratch: &Scratch, pods: &[(&str, &[&str])]) -> Running {
    fs::create_dir(scratch.path("pods")).unwrap();
    for (name, containers) in pods {
        let container = |name| json!({ "name": name, "image": "localhost/shop:2", "imagePullPolicy": "Never" });
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name, "namespace": "prod" },
            "spec": { "hostNetwork": true, "containers": Vec::from_iter(containers.iter().map(container)) },
        });
        fs::write(scratch.path(&format!("pods/{name}.json")), pod.to_string()).unwrap();
    }
    let settings = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "staticPodPath": scratch.path("pods"), "cgroupDriver": "cgroupfs", "enableServer": false, "healthzPort": 0,
        "authentication": { "webhook": { "enabled": false } }, "authorization": { "mode": "AlwaysAllow" },
        "makeIPTablesUtilChains": false, "localStorageCapacityIsolation": false, "resolvConf": "",
        "evictionHard": { "memory.available": "1Mi" },
    });
    fs::write(scratch.path("kubelet.json"), settings.to_string()).unwrap();
    start_daemon(scratch, "kubelet", &["--config", "kubelet.json", "--hostname-override", "node"])
}

case!(a_kubelets_pod_is_a_target, Containers, Root, Tool("kubelet"), Tool("containerd"), Tool("podman"), Tool("cc"));
fn a_kubelets_pod_is_a_target() {
    let scratch = Scratch::new();
    import_image(&scratch);
    fs::write(scratch.path("containerd.toml"), CONTAINERD_SETTINGS).unwrap();
    shell(&scratch, &format!("{PODMAN} save -q -o image.tar localhost/shop:2
        for folder in /var/lib/containerd /var/lib/kubelet /run; do mkdir -p $folder; mount -t tmpfs none $folder; done"));
    let _containerd = start_daemon(&scratch, "containerd", &["--config", "containerd.toml", "--log-level", "warn"]);
    wait_until("containerd listens", || fs::exists("/run/containerd/containerd.sock").unwrap());
    shell(&scratch, "ctr --namespace k8s.io images import --snapshotter native image.tar");
    let kubelet = start_kubelet(&scratch, &[("cart", &["web", "proxy"]), ("db", &["web"])]);
    // Each pod has one more, which holds its namespaces.
    let is_service = |entry: &fs::DirEntry| fs::read(entry.path().join("comm")).is_ok_and(|it| it == b"shop-service\n");
    wait_until("the pods run", || fs::read_dir("/proc").unwrap().flatten().filter(is_service).count() == 5);
    drop(kubelet);

    let cart = scratch.record(&[&BRIEFLY[..], &["--pod", "prod/cart-node"]].concat());
    assert_eq!(values(&cart, "container"), ["POD", "proxy", "web"]);
    assert_eq!([values(&cart, "pod"), values(&cart, "namespace")], [["cart-node"], ["prod"]]);
    assert_has_its_own_names_and_lines(&scratch.profile(&["--where", "container=web"]));
    let webs = scratch.record(&[&BRIEFLY[..], &["--container", "web"]].concat());
    assert_eq!(values(&webs, "pod"), ["cart-node", "db-node"]);
    shell(&scratch, "for task in $(ctr -n k8s.io tasks list -q); do ctr -n k8s.io tasks kill -s KILL $task; done");
}
