//! The labels of a series, within Pyroscope's default limits.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use spent_analysis::profile::Process;
use spent_analysis::view::text::safe;

const MAX_NAME_BYTES: usize = 1024;
const MAX_VALUE_BYTES: usize = 2048;
/// A series may have 30. The agent sets six or more, and the server adds its own.
const MAX_USER_LABELS: usize = 20;

pub type LabelSet = BTreeMap<String, String>;

/// Those of `--label`, which win over the agent's own.
pub struct Labels(LabelSet);

fn check(key: &str, value: &str) -> Result<(), String> {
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
        Ok(())
    }
}

impl Labels {
    pub fn new(given: Vec<(String, String)>) -> Result<Self> {
        ensure!(
            given.len() <= MAX_USER_LABELS,
            "Pyroscope leaves room for {MAX_USER_LABELS} labels; give fewer with --label"
        );
        let mut labels = LabelSet::new();
        for (key, value) in given {
            check(&key, &value).map_err(|why| anyhow!("--label {key}: {why}"))?;
            ensure!(labels.insert(key.clone(), value).is_none(), "--label {key} is given twice");
        }
        Ok(Self(labels))
    }

    pub fn of(&self, profile_name: &str, process: &Process) -> LabelSet {
        let its = &process.labels;
        let own = [
            ("__name__", profile_name),
            ("service_name", if its.service.is_empty() { "unknown" } else { &its.service }),
            ("host", &process.host),
            ("cgroup", &process.cgroup),
            ("container", &its.container),
        ];
        let further = [("pod", its.pod.as_str()), ("namespace", &its.namespace), ("container_id", &its.container_id)];
        let further = further.into_iter().take(MAX_USER_LABELS - self.0.len());
        let own = own.into_iter().chain(further).map(|(key, value)| {
            let value = safe(value);
            (key.to_owned(), value[..value.floor_char_boundary(MAX_VALUE_BYTES)].to_owned())
        });
        let mut labels: LabelSet = own.chain(self.0.clone()).collect();
        labels.retain(|_, value| !value.is_empty());
        labels
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn given(texts: &[&str]) -> Result<Labels> {
        Labels::new(texts.iter().map(|text| text.split_once('=').unwrap()).map(|(k, v)| (k.into(), v.into())).collect())
    }

    fn labels_in(cgroup: &str, texts: &[&str]) -> LabelSet {
        let process = Process { host: "db1".into(), cgroup: cgroup.into(), ..Process::default() };
        given(texts).unwrap().of("process_cpu", &process)
    }

    #[test]
    fn given_labels_replace_or_remove_the_agents_own() {
        let labels = labels_in("/a.service", &["service_name=shop", "cgroup=", "env=a=b"]);
        let pairs: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        assert_eq!(pairs, ["__name__=process_cpu", "env=a=b", "host=db1", "service_name=shop"]);
        for text in ["=x", "1st=x", "a-b=x", "__name__=x", "service_name="] {
            assert!(given(&[text]).is_err(), "{text}");
        }
    }

    #[test]
    fn a_long_value_is_cut_between_characters() {
        assert_eq!(labels_in(&format!("/{}", "é".repeat(2000)), &[])["cgroup"].len(), MAX_VALUE_BYTES - 1);
    }
}
