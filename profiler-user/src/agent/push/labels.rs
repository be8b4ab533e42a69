//! The labels of a series, within Pyroscope's default limits.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use spent_analysis::profile::Process;
use spent_analysis::view::text::safe;

const MAX_NAME_BYTES: usize = 1024;
const MAX_VALUE_BYTES: usize = 2048;
/// A series may have 30. The agent sets up to six, and the server adds its own.
const MAX_USER_LABELS: usize = 20;
const CONTAINER_ID_DIGITS: usize = 64;

pub type LabelSet = BTreeMap<String, String>;

/// Those of `--label`, which win over the agent's own.
pub struct Labels(LabelSet);

/// Reads `KEY=VALUE`.
pub fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE")?;
    let is_name = key.starts_with(|c: char| !c.is_ascii_digit())
        && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && key.len() <= MAX_NAME_BYTES;
    if !is_name {
        Err(format!("a key is up to {MAX_NAME_BYTES} letters, digits and underscores, and starts with no digit"))
    } else if key.starts_with("__") {
        Err("keys that start with __ are Pyroscope's own".to_owned())
    } else if value.len() > MAX_VALUE_BYTES {
        Err(format!("a value has at most {MAX_VALUE_BYTES} bytes"))
    } else if key == "service_name" && value.is_empty() {
        Err("every series needs a service_name".to_owned())
    } else {
        Ok((key.to_owned(), value.to_owned()))
    }
}

/// Docker, containerd, CRI-O and Podman all put the ID in the name of a container's cgroup.
fn container(cgroup: &str) -> Option<&str> {
    let mut words = cgroup.rsplit(['/', '-', '.', ':']);
    words.find(|word| word.len() == CONTAINER_ID_DIGITS && word.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

/// The innermost systemd service, without its instance. `user@UID` holds all that a user runs, so it doesn't count.
fn unit(cgroup: &str) -> Option<&str> {
    let unit = cgroup.rsplit('/').find_map(|part| part.strip_suffix(".service"))?;
    unit.split('@').next().filter(|&name| name != "user" && !name.is_empty())
}

impl Labels {
    pub fn new(given: Vec<(String, String)>) -> Result<Self> {
        ensure!(
            given.len() <= MAX_USER_LABELS,
            "Pyroscope leaves room for {MAX_USER_LABELS} labels; give fewer with --label"
        );
        let mut labels = LabelSet::new();
        for (key, value) in given {
            ensure!(labels.insert(key.clone(), value).is_none(), "--label {key} is given twice");
        }
        Ok(Self(labels))
    }

    pub fn of(&self, profile_name: &str, process: &Process, is_kernel_thread: bool) -> LabelSet {
        let container = container(&process.cgroup);
        // A container's cgroup may lie under the service of its runtime.
        let unit = unit(&process.cgroup).filter(|_| container.is_none());
        let service = if is_kernel_thread { "kernel" } else { unit.unwrap_or(&process.command) };
        let own = [
            ("__name__", profile_name),
            ("service_name", if service.is_empty() { "unknown" } else { service }),
            ("host", &process.host),
            ("cgroup", &process.cgroup),
            ("container", container.unwrap_or("")),
        ];
        let own = own.map(|(key, value)| {
            let value = safe(value);
            (key.to_owned(), value[..value.floor_char_boundary(MAX_VALUE_BYTES)].to_owned())
        });
        let mut labels: LabelSet = own.into_iter().chain(self.0.clone()).collect();
        labels.retain(|_, value| !value.is_empty());
        labels
    }
}

#[cfg(test)]
mod tests {
    use spent_analysis::profile::Pid;

    use super::*;

    fn labels_in(cgroup: &str, given: &[&str]) -> LabelSet {
        let process = Process {
            host: "db1".into(),
            pid: Pid(7),
            parent: Default::default(),
            command: "java".into(),
            argv: Vec::new(),
            cgroup: cgroup.into(),
        };
        Labels::new(given.iter().map(|text| label(text).unwrap()).collect()).unwrap().of("process_cpu", &process, false)
    }

    #[test]
    fn a_service_is_its_unit_or_else_its_command() {
        let id = "0123456789abcdef".repeat(4);
        for (cgroup, service, has_container) in [
            ("/system.slice/kafka.service".to_owned(), "kafka", false),
            ("/system.slice/system-postgresql.slice/postgresql@15-main.service".to_owned(), "postgresql", false),
            ("/user.slice/user-1000.slice/user@1000.service/app.slice/run-1.scope".to_owned(), "java", false),
            (format!("/system.slice/docker-{id}.scope"), "java", true),
            (format!("/kubepods/burstable/pod1/{id}"), "java", true),
            (format!("/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:{id}"), "java", true),
        ] {
            let labels = labels_in(&cgroup, &[]);
            assert_eq!((&*labels["service_name"], labels.get("container")), (service, has_container.then_some(&id)));
        }
    }

    #[test]
    fn given_labels_replace_or_remove_the_agents_own() {
        let labels = labels_in("/a.service", &["service_name=shop", "cgroup=", "env=a=b"]);
        let pairs: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        assert_eq!(pairs, ["__name__=process_cpu", "env=a=b", "host=db1", "service_name=shop"]);
        for text in ["env", "=x", "1st=x", "a-b=x", "__name__=x", "service_name="] {
            assert!(label(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_long_value_is_cut_between_characters() {
        assert_eq!(labels_in(&format!("/{}", "é".repeat(2000)), &[])["cgroup"].len(), MAX_VALUE_BYTES - 1);
    }
}
