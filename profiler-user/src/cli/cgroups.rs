//! The TARGET flags that come down to cgroups.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use spent_analysis::view::text::safe;
use spent_ebpf::config::MAX_CGROUPS;
use spent_recording::{Labels, container_id, container_in_path};
use spent_sys::cgroups::Tree;
use spent_sys::containers::Runtimes;
use spent_sys::files::Root;

const MAX_SUGGESTED: usize = 12;

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct CgroupFlags {
    /// A cgroup v2 and those below it; give its folder, or its path in /proc/PID/cgroup
    #[arg(short = 'G', long)]
    cgroup: Option<PathBuf>,
    /// The running containers with this name, or the one whose ID begins so; may be repeated
    #[arg(long, value_name = "NAME|ID")]
    container: Vec<String>,
    /// A Kubernetes pod that runs on this machine; may be repeated
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    pod: Vec<String>,
}

struct Container {
    cgroup: PathBuf,
    labels: Labels,
}

fn folder_of(tree: &Tree, path: &Path) -> Result<PathBuf> {
    const CGROUP_V1: i64 = 0x0027_e0eb;
    const CGROUP_V2: i64 = 0x6367_7270;
    const REMEDY: &str = "give the path that follows 0:: in /proc/PID/cgroup";
    let file_system = |path: &Path| rustix::fs::statfs(path).ok().filter(|_| path.is_dir()).map(|status| status.f_type);
    let folder = match file_system(path) {
        Some(CGROUP_V2) => path.to_owned(),
        Some(CGROUP_V1) => bail!("{path:?} is a cgroup v1, and only v2 can be a target; {REMEDY}"),
        _ => (tree.folder_as_given(&path.to_string_lossy()))
            .context("no cgroup v2 is mounted; mount one: mount -t cgroup2 none DIR")?,
    };
    ensure!(file_system(&folder) == Some(CGROUP_V2), "there is no cgroup v2 {path:?}; {REMEDY}");
    Ok(folder)
}

fn running(tree: &Tree) -> Result<Vec<Container>> {
    let runtimes = Runtimes::new(&Root::own()?);
    let container = |(path, _): (String, u64)| {
        let (parent, name) = path.rsplit_once('/')?;
        container_id(name).filter(|_| container_in_path(parent).is_none())?;
        Some(Container { cgroup: tree.folder(&path)?, labels: runtimes.labels(&path) })
    };
    Ok(tree.all().into_iter().filter_map(container).collect())
}

fn listed(names: BTreeSet<String>) -> String {
    let more = if names.len() > MAX_SUGGESTED { " and more" } else { "" };
    format!("{}{more}", safe(&Vec::from_iter(names.into_iter().take(MAX_SUGGESTED)).join(", ")))
}

fn absence(what: &str, wanted: &str, running: BTreeSet<String>) -> String {
    if running.is_empty() {
        return format!(
            "no {what} {wanted:?} runs here, nor any other in cgroup v2; \
             with cgroup v1, record the whole system and select with --where {what}=NAME"
        );
    }
    format!("no {what} {wanted:?} runs here; these do: {}", listed(running))
}

fn containers(all: &[Container], wanted: &str) -> Result<Vec<PathBuf>> {
    let wanted = wanted.trim();
    let mut found = Vec::from_iter(all.iter().filter(|it| it.labels.container == wanted));
    if found.is_empty() && !wanted.is_empty() {
        // kubectl shows an ID as `containerd://ID`.
        let id = wanted.rsplit_once("://").map_or(wanted, |(_, id)| id).to_ascii_lowercase();
        found.extend(all.iter().filter(|it| it.labels.container_id.starts_with(&id)));
        let ids = BTreeSet::from_iter(found.iter().map(|it| it.labels.container_id.clone()));
        ensure!(ids.len() <= 1, "several IDs begin with {wanted:?}; give more of one: {}", listed(ids));
    }
    ensure!(
        !found.is_empty(),
        absence("container", wanted, all.iter().map(|it| it.labels.container.clone()).collect())
    );
    Ok(found.into_iter().map(|it| it.cgroup.clone()).collect())
}

fn pod(all: &[Container], wanted: &str) -> Result<Vec<PathBuf>> {
    let wanted = wanted.trim();
    let in_pods = all.iter().filter(|it| !it.labels.pod.is_empty());
    let full_name = |it: &Container| format!("{}/{}", it.labels.namespace, it.labels.pod);
    let found = Vec::from_iter(in_pods.clone().filter(|it| it.labels.pod == wanted || full_name(it) == wanted));
    ensure!(!found.is_empty(), absence("pod", wanted, in_pods.map(full_name).collect()));
    let names = BTreeSet::from_iter(found.iter().copied().map(full_name));
    ensure!(names.len() == 1, "several namespaces have a pod {wanted:?}; give one of: {}", listed(names));
    // The kubelet makes a cgroup `…podUID` for the pod, which will also hold a container that restarts.
    let is_pods = |folder: &&Path| {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("pod") || name.contains("-pod")
    };
    Ok(found.into_iter().map(|it| it.cgroup.parent().filter(is_pods).unwrap_or(&it.cgroup).to_owned()).collect())
}

fn id_of(folder: &Path) -> Result<u64> {
    Ok(folder.metadata().with_context(|| format!("the cgroup {folder:?} is gone"))?.ino())
}

/// Those of `folders` that are at or below one of `others`, which may be in another mount of the hierarchy.
fn inside(folders: &[PathBuf], others: &[PathBuf]) -> Vec<PathBuf> {
    let identity = |folder: &Path| folder.metadata().ok().map(|status| (status.dev(), status.ino()));
    let others = Vec::from_iter(others.iter().filter_map(|other| identity(other)));
    let is_inside = |folder: &&PathBuf| folder.ancestors().filter_map(identity).any(|it| others.contains(&it));
    folders.iter().filter(is_inside).cloned().collect()
}

impl CgroupFlags {
    pub fn descriptions(&self) -> impl Iterator<Item = String> {
        let list = |what, names: &[String]| (!names.is_empty()).then(|| format!("{what} {}", names.join(" or ")));
        let cgroup = self.cgroup.as_ref().map(|cgroup| format!("cgroup {}", cgroup.display()));
        [cgroup, list("pod", &self.pod), list("container", &self.container)].into_iter().flatten()
    }

    /// Of the cgroups whose subtrees are the target. Empty if no flag is given.
    pub fn ids(&self) -> Result<Vec<u64>> {
        if self.descriptions().next().is_none() {
            return Ok(Vec::new());
        }
        let tree = Tree::find();
        let all = if self.container.is_empty() && self.pod.is_empty() { Vec::new() } else { running(&tree)? };
        let choices = [
            Vec::from_iter(self.cgroup.as_deref().map(|path| folder_of(&tree, path)).transpose()?),
            self.pod.iter().map(|name| pod(&all, name)).collect::<Result<Vec<_>>>()?.concat(),
            self.container.iter().map(|name| containers(&all, name)).collect::<Result<Vec<_>>>()?.concat(),
        ];
        let given = choices.into_iter().filter(|folders| !folders.is_empty());
        let common = given.reduce(|one, other| [inside(&one, &other), inside(&other, &one)].concat());
        let ids = common.iter().flatten().map(|folder| id_of(folder)).collect::<Result<BTreeSet<_>>>()?;
        ensure!(!ids.is_empty(), "nothing is in all of: {}", Vec::from_iter(self.descriptions()).join(", "));
        ensure!(
            ids.len() <= MAX_CGROUPS,
            "that is {} containers or pods, and a target can have {MAX_CGROUPS}; record the whole system, and select with --where",
            ids.len()
        );
        Ok(ids.into_iter().collect())
    }
}
