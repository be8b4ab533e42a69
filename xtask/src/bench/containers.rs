//! Cgroups that look like containers: each has an ID in its name, and a bundle as containerd writes it.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

const BUNDLES: &str = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";

pub struct Containers {
    top: PathBuf,
    ids: Vec<String>,
}

impl Containers {
    pub fn create(count: usize) -> Result<Self> {
        let mounts = fs::read_to_string("/proc/self/mounts")?;
        let mount = mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, point, "cgroup2", ..] => Some(PathBuf::from(point)),
            _ => None,
        });
        let top = mount.context("no cgroup v2 is mounted")?.join(format!("spent-bench-{}", std::process::id()));
        let containers = Self { top, ids: Vec::from_iter((1..=count).map(|number| format!("{number:064x}"))) };
        containers.ids.iter().try_for_each(|id| fs::create_dir_all(containers.top.join(id)))?;
        Ok(containers)
    }

    /// A shell script that starts `program` in each. It covers /run, so it needs a mount namespace of its own.
    pub fn script(&self, program: &str) -> String {
        let start = |(number, id): (usize, &String)| {
            let bundle = serde_json::json!({ "annotations": {
                "io.kubernetes.cri.container-name": "main",
                "io.kubernetes.cri.sandbox-name": format!("service{number}-0"),
            }});
            format!(
                "mkdir -p {BUNDLES}/{id}; echo '{bundle}' >{BUNDLES}/{id}/config.json
                (echo 0 >'{}/{id}/cgroup.procs'; exec '{program}') &\n",
                self.top.display()
            )
        };
        format!("mount -t tmpfs none /run || exit\n{}", String::from_iter(self.ids.iter().enumerate().map(start)))
    }
}

impl Drop for Containers {
    fn drop(&mut self) {
        // Their processes end with their namespace, a moment after it was killed.
        std::thread::sleep(Duration::from_secs(1));
        for folder in self.ids.iter().map(|id| self.top.join(id)).chain([self.top.clone()]) {
            if let Err(error) = fs::remove_dir(&folder) {
                eprintln!("cannot remove {}: {error}", folder.display());
            }
        }
    }
}
