//! Reads a process's threads and mappings from /proc, and opens what it maps.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use spent_recording::{Address, MonotonicTime, Pid, Tid};
use spent_sys::{procfs, task};

use super::files::{self, Files};
use super::{copies, describe, jit};
use crate::process::{Argv, Backing, CommandLine, Mapping, Process};
use crate::request::{NewMapping, Scan};

/// A process that is gone gets no threads and no mappings.
pub fn scan(mut process: Process, files: &Files, argv: Argv, time: MonotonicTime) -> Scan {
    let pid = process.pid();
    let status = procfs::status(pid.main_thread());
    let mut threads = FxHashSet::from_iter(procfs::tids(pid));
    if status.as_ref().is_none_or(|status| status.is_zombie) {
        threads.remove(&pid.main_thread());
    }
    if let Some(status) = status {
        (process.parent_pid, process.user) = (status.parent_pid, Some(Arc::new(status.user)));
    }
    let mut mappings = Vec::new();
    // A main thread that has exited shows no mappings, so any live thread will do.
    if let Some(&tid) = threads.iter().min() {
        process.comm = procfs::comm(pid).unwrap_or_default().into();
        process.root = describe::root_of(tid, &process.root);
        // Its children may be gone before they can be asked for theirs.
        if process.command_line.is_none() && argv != Argv::None {
            process.command_line = CommandLine::read(pid, &process.root).map(Arc::new);
        }
        mappings = read_mappings(&mut process, tid, files, time);
    }
    let shares_parents_code = process.life.start.is_none() && is_fork_with_generated_code(&process);
    Scan { time, threads, process, mappings, shares_parents_code }
}

/// Inserts them in the process too, since each may depend on those before it.
fn read_mappings(process: &mut Process, tid: Tid, files: &Files, time: MonotonicTime) -> Vec<Mapping> {
    let mut found = Vec::new();
    let mut insert = |process: &mut Process, mapping: Mapping| {
        Arc::make_mut(&mut process.mappings).insert(mapping.clone());
        found.push(mapping);
    };
    let all = procfs::all_mappings(tid);
    for (hole, first) in copies::holes_in_files(&all) {
        let backing = files.backing_of(&NewMapping { tid, range: first.clone(), time }, &process.root);
        let original = copies::original_in(hole, backing, first.addresses.start);
        if let Some(original) = original.filter(|original| copies::is_copy(tid, original) == Some(true)) {
            insert(process, original);
        }
    }
    for range in all.into_iter().filter(|range| range.is_executable) {
        let new = NewMapping { tid, range, time };
        match open(process, &new, files) {
            Some(Backing::File(file)) => {
                process.program.get_or_insert(file.id);
                let (addresses, offset) = (new.range.addresses, new.range.offset);
                insert(process, Mapping { addresses, offset, backing: Backing::File(file) });
            }
            Some(Backing::Generated { .. }) => {
                copies::generated_parts(&new, process).into_iter().for_each(|part| insert(process, part));
            }
            None => {}
        }
    }
    found
}

/// `None` for a jitdump, which a runtime maps only to make it known.
pub fn open(process: &Process, mapping: &NewMapping, files: &Files) -> Option<Backing> {
    let name = mapping.range.path.file_name().and_then(|name| name.to_str());
    if name.is_some_and(|name| name.starts_with("jit-") && name.ends_with(".dump")) {
        jit::add_jitdump(process, files::open(mapping, &process.root)?);
        return None;
    }
    Some(files.backing_of(mapping, &process.root))
}

fn is_fork_with_generated_code(process: &Process) -> bool {
    // The vsyscall page counts as generated, and lies in the kernel's half.
    let mut in_user_half = process.mappings.at_or_below(Address(i64::MAX as u64));
    let has_parents_stack =
        |stack_start| procfs::origin(process.parent_pid).is_some_and(|it| it.stack_start == stack_start);
    in_user_half.any(|mapping| mapping.file().is_none())
        && procfs::origin(process.pid())
            .is_some_and(|it| it.is_fork && it.stack_start != 0 && has_parents_stack(it.stack_start))
}

/// The name of the process's new program, if it has made an exec unseen. A new name alone may be a rename.
pub fn missed_exec(process: &Process, is_first_scan: bool) -> Option<String> {
    if is_first_scan {
        return None;
    }
    procfs::comm(process.pid()).filter(|comm| *comm != *process.comm && has_new_program(process))
}

/// Whether its lowest code, which is the program's own, is not what was known to be there.
fn has_new_program(process: &Process) -> bool {
    procfs::executable_mappings(process.pid().main_thread()).first().is_some_and(|range| {
        let known = process.mappings.find(range.addresses.start).and_then(Mapping::file);
        known.is_none_or(|file| file.path.file_name() != files::without_deleted_mark(&range.path).file_name())
    })
}

/// Freeing a large process's memory takes seconds, and newer kernels report the exit before that.
pub fn is_exiting(pid: Pid) -> bool {
    let tid = pid.main_thread();
    task::exists(pid, tid) && procfs::status(tid).is_some_and(|status| !status.is_zombie)
}
