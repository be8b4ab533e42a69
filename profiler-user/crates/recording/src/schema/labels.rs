//! What people call the place where a process runs.

use prost::Message;

const CONTAINER_ID_DIGITS: usize = 64;
const SHORT_ID_DIGITS: usize = 12;

/// Each is empty where it is not known.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Labels {
    #[prost(string, tag = "1")]
    pub container: String,
    #[prost(string, tag = "2")]
    pub container_id: String,
    #[prost(string, tag = "3")]
    pub image: String,
    #[prost(string, tag = "4")]
    pub pod: String,
    #[prost(string, tag = "5")]
    pub namespace: String,
    #[prost(string, tag = "6")]
    pub service: String,
}

/// Docker, containerd, CRI-O and Podman all put a container's ID in the name of its cgroup.
pub fn container_id(cgroup_name: &str) -> Option<&str> {
    let is_id = |word: &&str| word.len() == CONTAINER_ID_DIGITS && word.bytes().all(|digit| digit.is_ascii_hexdigit());
    // Podman's monitor and its health checks run on the host, under names that have the ID.
    let is_on_host =
        cgroup_name.contains("conmon") || cgroup_name.ends_with(".service") || cgroup_name.ends_with(".mount");
    cgroup_name.split(['-', '.', ':']).find(is_id).filter(|_| !is_on_host)
}

/// The outermost container counts, since it can name the cgroups below it as it likes.
pub fn container_in_path(cgroup: &str) -> Option<&str> {
    cgroup.split('/').find_map(container_id)
}

/// The innermost systemd service, without its instance. `user@UID` holds all that a user runs, so it doesn't count.
fn unit(cgroup: &str) -> Option<&str> {
    let unit = cgroup.rsplit('/').find_map(|part| part.strip_suffix(".service"))?;
    unit.split('@').next().filter(|&name| name != "user" && !name.is_empty())
}

impl Labels {
    /// What the path alone tells.
    pub fn of_cgroup(path: &str) -> Self {
        match container_in_path(path) {
            Some(id) => Self { container: id[..SHORT_ID_DIGITS].into(), container_id: id.into(), ..Self::default() },
            None => Self { service: unit(path).unwrap_or_default().into(), ..Self::default() },
        }
    }

    /// Those that are known, with their names.
    pub fn known(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = [
            ("container", &self.container),
            ("container_id", &self.container_id),
            ("image", &self.image),
            ("pod", &self.pod),
            ("namespace", &self.namespace),
            ("service", &self.service),
        ];
        all.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name, value.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_gives_a_container_or_else_a_unit() {
        let (id, inner) = ("0123456789abcdef".repeat(4), "f".repeat(64));
        for (cgroup, service, has_container) in [
            ("/system.slice/kafka.service".to_owned(), "kafka", false),
            ("/system.slice/system-postgresql.slice/postgresql@15-main.service".to_owned(), "postgresql", false),
            ("/user.slice/user-1000.slice/user@1000.service/app.slice/run-1.scope".to_owned(), "", false),
            (format!("/machine.slice/libpod-conmon-{id}.scope"), "", false),
            (format!("/system.slice/docker-{id}.scope/system.slice/cron.service"), "", true),
            (format!("/docker/{id}/docker/{inner}"), "", true),
            (format!("/kubepods/burstable/pod1/{id}"), "", true),
            (format!("/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:{id}"), "", true),
        ] {
            let labels = Labels::of_cgroup(&cgroup);
            assert_eq!((&*labels.service, labels.container_id == id), (service, has_container), "{cgroup}");
        }
    }
}
