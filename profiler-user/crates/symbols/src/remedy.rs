//! Why a module has no names or lines, and what the user can do about it.

use spent_recording::{Module, ModuleKind};
use spent_sys::files::Root;

use super::{DebugSearch, kallsyms, kernel};
use crate::binary::{Binary, debug_packages};

/// Why a module has no names, or no lines.
pub enum Problem {
    /// The file that ran is not on this machine.
    FileMissing,
    /// It was written to after it was mapped.
    FileOverwritten,
    NotElf,
    KernelSymbolsHidden,
    DebugFileMissing {
        root: Root,
        packaged_path: String,
    },
    /// dwz's shared file.
    SupplementMissing,
    SplitDwarfMissing,
    DwarfDamaged,
    /// It was written to while it was read.
    DebugFileOverwritten,
    /// Files could not be opened, so it is unknown what else is missing.
    OutOfDescriptors,
}

impl Problem {
    /// Whether the next call may do better, as when it brings a descriptor of the file or the kernel's symbols.
    pub fn is_transient(&self) -> bool {
        use Problem::*;
        matches!(self, FileMissing | FileOverwritten | KernelSymbolsHidden | DebugFileOverwritten | OutOfDescriptors)
    }
}

const RAISE_THE_LIMIT: &str = "too many files were open; raise `ulimit -n`, and run `spent symbolize`";

/// Parts of the file names of runtimes, and how to make each one publish names for its code.
const RUNTIMES: [(&[&str], &str); 6] = [
    (&["node", "libnode."], "run node with --perf-basic-prof --interpreted-frames-native-stack"),
    (
        &["libjvm."],
        "run java with -XX:+PreserveFramePointer; `jcmd PID Compiler.perfmap` and then `spent symbolize` name its code",
    ),
    (&["libcoreclr."], "run .NET with DOTNET_PerfMapEnabled=1"),
    (&["beam."], "run erl with +JPperf true"),
    (&["ruby", "libruby"], "run ruby with --yjit-perf"),
    (&["wasmtime"], "run wasmtime with --profile=perfmap"),
];

/// For generated code without names. `modules` are all those of the recording.
pub fn for_generated_code(modules: &[Module]) -> String {
    let file_names = || modules.iter().filter_map(|module| module.path.rsplit('/').next());
    let is_present = |prefix: &&str| {
        file_names().filter_map(|name| name.strip_prefix(*prefix)).any(|rest| !rest.starts_with(['_', '-']))
    };
    let flags = RUNTIMES.iter().filter(|(prefixes, _)| prefixes.iter().any(is_present)).map(|(_, flags)| *flags);
    match Vec::from_iter(flags).join("; ") {
        none if none.is_empty() => "make the runtime write /tmp/perf-PID.map or a jitdump".to_owned(),
        flags => flags,
    }
}

/// Whether a remedy is for a problem of this run, and not of the module.
pub fn is_for_this_run(remedy: &str) -> bool {
    [RAISE_THE_LIMIT, "debuginfod "].iter().any(|start| remedy.starts_with(start))
}

/// The remedy for each problem. The packages of one root are all found in one search.
pub fn for_problems(problems: &[(&Module, &Problem)], search: &DebugSearch) -> Vec<String> {
    let mut by_root: Vec<(&Root, Vec<usize>, Vec<_>)> = Vec::new();
    for (index, (module, problem)) in problems.iter().enumerate() {
        let Problem::DebugFileMissing { root, packaged_path } = problem else { continue };
        let group = by_root.iter().position(|group| group.0 == root).unwrap_or_else(|| {
            by_root.push((root, Vec::new(), Vec::new()));
            by_root.len() - 1
        });
        by_root[group].1.push(index);
        by_root[group].2.push((&**packaged_path, &*module.build_id));
    }
    let mut packages = vec![None; problems.len()];
    for (root, indexes, files) in by_root {
        indexes.into_iter().zip(debug_packages(root, &files)).for_each(|(index, found)| packages[index] = found);
    }
    let remedies = problems.iter().zip(packages).map(|((module, problem), package)| {
        let remedy = package.unwrap_or_else(|| general(module, problem).to_owned());
        let trouble = search.debuginfod.as_ref().and_then(|servers| servers.trouble_with(&module.build_id));
        match (problem, trouble) {
            (Problem::FileMissing | Problem::DebugFileMissing { .. } | Problem::SupplementMissing, Some(trouble)) => {
                format!("{trouble}, or {remedy}")
            }
            _ => remedy,
        }
    });
    remedies.collect()
}

fn general(module: &Module, problem: &Problem) -> &'static str {
    match problem {
        Problem::FileMissing => "the file that ran is not here; give a copy to `spent symbolize --debug-dir`",
        Problem::FileOverwritten => "the file was overwritten; give the one that ran to `spent symbolize --debug-dir`",
        Problem::KernelSymbolsHidden => "record with CAP_SYSLOG, and with kernel.kptr_restrict below 2",
        Problem::NotElf => "the file is damaged, or is not ELF",
        Problem::DebugFileMissing { .. } if module.path == "[kernel]" => {
            "give the directory of its vmlinux with --debug-dir"
        }
        Problem::DebugFileMissing { .. } if module.kind() == ModuleKind::Kernel => {
            "give the directory of its .ko with --debug-dir"
        }
        Problem::DebugFileMissing { .. } => "build it with -g, or give its debug file with --debug-dir",
        Problem::SupplementMissing => "give the file that dwz shares among its debug files with --debug-dir",
        Problem::SplitDwarfMissing => "give the directory of its .dwo or .dwp files with --debug-dir",
        Problem::DwarfDamaged => "its debug data is damaged; build or install it again",
        Problem::DebugFileOverwritten => "its debug file changed while it was read; run `spent symbolize`",
        Problem::OutOfDescriptors => RAISE_THE_LIMIT,
    }
}

/// How to get a binary's debug file, unless it is on this machine.
pub fn missing_debug_file(binary: &Binary, search: &DebugSearch) -> Option<String> {
    if binary.has_dwarf() || search.local_debug_file(&binary.into()).is_some_and(|file| file.has_dwarf()) {
        return None;
    }
    let module = super::module_of(binary);
    let problem = Problem::DebugFileMissing { root: binary.root.clone(), packaged_path: module.path.clone() };
    for_problems(&[(&module, &problem)], search).pop()
}

/// How to get the running kernel's debug file, unless it is on this machine.
pub fn missing_kernel_debug_file(search: &DebugSearch) -> Option<String> {
    let (module, local) = (kallsyms::module("kernel"), DebugSearch { debuginfod: None, ..search.clone() });
    let problem = kernel::find_debug_file(&module, &local).err()??;
    for_problems(&[(&module, &problem)], search).pop()
}
