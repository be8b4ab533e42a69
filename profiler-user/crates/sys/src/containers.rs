//! Names containers, from the files that their runtimes keep on the host.

use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use spent_recording::{Labels, Tid, container_id};

use crate::files::Root;

/// The files of a rootless runtime are a user's to write.
const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_LABEL_BYTES: usize = 512;

const DOCKER_FOLDERS: [&str; 2] = ["/var/lib/docker", "/var/snap/docker/common/var-lib-docker"];
const CONTAINERD_FOLDERS: [&str; 4] =
    ["/run/containerd", "/run/k3s/containerd", "/run/k0s/containerd", "/var/snap/microk8s/common/run/containerd"];
const STORAGE_DRIVERS: [&str; 4] = ["overlay", "btrfs", "zfs", "vfs"];

/// The first of these keys that `object` has.
fn first<'a>(object: &'a Value, keys: &[&str]) -> Option<&'a str> {
    keys.iter().filter_map(|&key| object[key].as_str()).find(|text| !text.is_empty())
}

/// Takes off what its controller added to a pod's name: a Deployment's hash, a CronJob's time, a random tail or an ordinal.
fn workload(pod: &str) -> &str {
    // Kubernetes leaves out the vowels, so that it makes no words.
    let is_random = |word: &str| word.bytes().all(|letter| b"bcdfghjklmnpqrstvwxz2456789".contains(&letter));
    let is_number = |word: &str| word.parse::<u32>().is_ok();
    match pod.rsplit_once('-') {
        Some((owner, tail)) if tail.len() == 5 && is_random(tail) => match owner.rsplit_once('-') {
            Some((name, hash)) if (7..=10).contains(&hash.len()) && (is_random(hash) || is_number(hash)) => name,
            _ => owner,
        },
        Some((set, ordinal)) if is_number(ordinal) => set,
        _ => pod,
    }
}

/// `notes` are an OCI bundle's annotations, or Docker's labels. `name` and `image` are the runtime's own.
fn labels(notes: &Value, name: Option<&str>, image: Option<&str>) -> Option<Labels> {
    let pod = first(notes, &["io.kubernetes.cri.sandbox-name", "io.kubernetes.pod.name"]);
    let namespace = first(notes, &["io.kubernetes.cri.sandbox-namespace", "io.kubernetes.pod.namespace"]);
    let in_pod = first(notes, &["io.kubernetes.cri.container-name", "io.kubernetes.container.name"]);
    // The container that only holds a pod's namespaces has that name in the kubelet.
    let container = pod.map(|_| in_pod.unwrap_or("POD")).or(name).or(first(notes, &["nerdctl/name"]))?;
    let image = first(notes, &["io.kubernetes.cri.image-name", "io.kubernetes.cri-o.ImageName"]).or(image);
    let service = first(notes, &["com.docker.compose.service", "com.docker.swarm.service.name"]);
    let service = pod.map(workload).or(service).unwrap_or(container);
    let [container, image, pod, namespace, service] = [Some(container), image, pod, namespace, Some(service)]
        .map(Option::unwrap_or_default)
        .map(|text| text[..text.floor_char_boundary(MAX_LABEL_BYTES)].to_owned());
    Some(Labels { container, image, pod, namespace, service, container_id: String::new() })
}

/// The user to whom systemd has handed this part of the tree.
fn owner(cgroup: &str) -> Option<&str> {
    let mut above = cgroup.split('/').take_while(|name| container_id(name).is_none());
    above.find_map(|name| name.strip_prefix("user@")?.strip_suffix(".service")).filter(|&uid| uid != "0")
}

/// An entry in Podman's list of containers.
#[derive(Deserialize)]
struct Stored {
    id: String,
    #[serde(default)]
    names: Vec<Box<str>>,
    #[serde(default)]
    metadata: String,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "image-name")]
    image: String,
}

pub struct Runtimes {
    host: Root,
}

impl Runtimes {
    /// A container that shares the host's PIDs finds the host's files under init.
    pub fn new(own_root: &Root) -> Self {
        Self { host: Root::of_thread(Tid(1)).unwrap_or_else(|_| own_root.clone()) }
    }

    pub fn labels(&self, cgroup: &str) -> Labels {
        let by_path = Labels::of_cgroup(cgroup);
        let id = by_path.container_id.as_str();
        // A user names their own cgroups, and so must not get the labels of root's containers.
        let find = || match owner(cgroup) {
            Some(uid) => self.podman(id, &format!("{}/.local/share/containers/storage", self.home(uid)?)),
            None => self.docker(id).or_else(|| self.cri(id)).or_else(|| self.podman(id, "/var/lib/containers/storage")),
        };
        match (!id.is_empty()).then(find).flatten() {
            Some(labels) => Labels { container_id: by_path.container_id, ..labels },
            None => by_path,
        }
    }

    fn read(&self, path: &str) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.host.open(Path::new(path)).ok()?.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
    }

    fn json<T: DeserializeOwned>(&self, path: &str) -> Option<T> {
        serde_json::from_slice(&self.read(path)?).ok()
    }

    /// From the host's accounts, which are not ours in a container.
    fn home(&self, uid: &str) -> Option<String> {
        let accounts = self.read("/etc/passwd")?;
        String::from_utf8_lossy(&accounts).lines().find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
            [_, _, its, _, _, home, _] if its == uid => Some(home.to_owned()),
            _ => None,
        })
    }

    fn docker(&self, id: &str) -> Option<Labels> {
        let settings: Value = self.json("/etc/docker/daemon.json").unwrap_or_default();
        let mut folders = settings["data-root"].as_str().into_iter().chain(DOCKER_FOLDERS);
        let file: Value = folders.find_map(|folder| self.json(&format!("{folder}/containers/{id}/config.v2.json")))?;
        let name = file["Name"].as_str().map(|name| name.trim_start_matches('/'));
        labels(&file["Config"]["Labels"], name, file["Config"]["Image"].as_str())
    }

    /// From the bundle that containerd or CRI-O made.
    fn cri(&self, id: &str) -> Option<Labels> {
        let of_containerd = CONTAINERD_FOLDERS.iter().flat_map(|folder| {
            let tasks = format!("{folder}/io.containerd.runtime.v2.task");
            let namespaces = self.host.list(Path::new(&tasks)).unwrap_or_default();
            namespaces.into_iter().map(move |namespace| format!("{tasks}/{}/{id}", namespace.display()))
        });
        let of_crio =
            STORAGE_DRIVERS.map(|driver| format!("/run/containers/storage/{driver}-containers/{id}/userdata"));
        let bundle: Value =
            of_containerd.chain(of_crio).find_map(|folder| self.json(&format!("{folder}/config.json")))?;
        labels(&bundle["annotations"], None, None)
    }

    fn podman(&self, id: &str, storage: &str) -> Option<Labels> {
        let lists = STORAGE_DRIVERS.iter().flat_map(|driver| {
            ["containers", "volatile-containers"].map(|list| format!("{storage}/{driver}-containers/{list}.json"))
        });
        let entry = lists.filter_map(|list| self.json::<Vec<Stored>>(&list)).flatten().find(|entry| entry.id == id)?;
        let image = serde_json::from_str::<Metadata>(&entry.metadata).ok().map(|metadata| metadata.image);
        labels(&Value::Null, entry.names.first().map(AsRef::as_ref), image.as_deref())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pods_name_gives_its_workload() {
        for (pod, name) in [
            ("cart-api-6d4b75cb6d-4mtdm", "cart-api"),
            ("node-exporter-x7k2p", "node-exporter"),
            ("backup-29183760-zt5vq", "backup"),
            ("kafka-12", "kafka"),
            ("redis-cache", "redis-cache"),
        ] {
            assert_eq!(workload(pod), name);
        }
    }

    #[test]
    fn each_runtimes_files_name_a_container() {
        let (folder, id) = (tempfile::tempdir().unwrap(), "ab".repeat(32));
        let runtimes = Runtimes { host: Root::own().unwrap().below(folder.path()).unwrap() };
        let found = || {
            let Labels { container, image, pod, namespace, service, .. } = runtimes.labels(&format!("/x/{id}"));
            [container, image, pod, namespace, service].join(",")
        };
        assert_eq!(found(), "abababababab,,,,");
        let containerd = json!({
            "io.kubernetes.cri.container-name": "web", "io.kubernetes.cri.image-name": "shop:2",
            "io.kubernetes.cri.sandbox-name": "cart-0", "io.kubernetes.cri.sandbox-namespace": "prod",
        });
        let crio = json!({
            "io.kubernetes.container.name": "web", "io.kubernetes.cri-o.ImageName": "shop:2",
            "io.kubernetes.pod.name": "cart-0", "io.kubernetes.pod.namespace": "prod",
        });
        let compose = json!({ "Image": "shop:2", "Labels": { "com.docker.compose.service": "cart" } });
        for (path, contents, expected) in [
            (
                format!("run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}/config.json"),
                json!({ "annotations": containerd }),
                "web,shop:2,cart-0,prod,cart",
            ),
            (
                format!("run/containers/storage/overlay-containers/{id}/userdata/config.json"),
                json!({ "annotations": crio }),
                "web,shop:2,cart-0,prod,cart",
            ),
            (
                format!("var/lib/docker/containers/{id}/config.v2.json"),
                json!({ "Name": "/shop-cart-1", "Config": compose }),
                "shop-cart-1,shop:2,,,cart",
            ),
            (
                "var/lib/containers/storage/overlay-containers/containers.json".to_owned(),
                json!([{ "id": "0" }, { "id": id, "names": ["web"], "metadata": r#"{"image-name":"shop:2"}"# }]),
                "web,shop:2,,,web",
            ),
        ] {
            let path = folder.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(&path, contents.to_string()).unwrap();
            assert_eq!(found(), expected);
            assert_eq!(runtimes.labels(&format!("/user@1000.service/x-{id}.scope")).service, "");
            std::fs::remove_file(path).unwrap();
        }
    }
}
