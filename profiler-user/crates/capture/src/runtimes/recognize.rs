//! Tells whether a mapped file is a runtime, by its symbols and never by its name.

use std::ops::Range;
use std::sync::Arc;

use spent_ebpf::arch::Rule;
use spent_recording::Runtime as RuntimeId;
use spent_symbols::binary::{Binary, catch_panic};

use super::{ALL, Build, Unsupported};
use crate::arch::calls;
use crate::arch::gaps::Code;
use crate::process::MappedFile;
use crate::unwind::Tables;

/// The largest evaluator has a quarter of this.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;
const MAX_JUMP_TARGETS: usize = 4096;

/// A file that a runtime examines.
pub struct Candidate<'a> {
    pub binary: &'a Arc<Binary>,
    file: &'a Arc<MappedFile>,
    tables: &'a Tables,
}

/// The error is a warning for the recording. `load_walker` is called for a runtime that is supported.
pub fn recognize(
    file: &Arc<MappedFile>,
    tables: &Tables,
    load_walker: impl Fn(RuntimeId) -> anyhow::Result<()>,
) -> Option<Result<Arc<Build>, String>> {
    let binary = file.binary.as_ref().filter(|_| !file.is_vdso)?;
    let (glance, candidate) = (binary.glance(), Candidate { binary, file, tables });
    let likely = ALL.iter().filter(|runtime| runtime.may_be_in(&glance));
    let examine = || likely.clone().find_map(|runtime| Some((runtime.what_is_lacking(), runtime.examine(&candidate)?)));
    let ((lack, found), path) = (catch_panic(examine)??, file.path.display());
    // The first screen has two lines, and a long path would crowd the cause out.
    let name = file.path.file_name().unwrap_or_default().display();
    Some(match found {
        Ok(build) if !build.needs_walker() => Ok(Arc::new(build)),
        Ok(build) => load_walker(build.runtime())
            .map(|()| Arc::new(build))
            .map_err(|error| format!("the walker for {name} did not load, so {lack}: {error:#}")),
        Err(Unsupported(what)) => Err(format!(
            "{name} is {what}, which spent cannot read, so {lack}: compare {path} with the versions in docs/runtimes.md"
        )),
    })
}

impl Candidate<'_> {
    pub fn read<T: bytemuck::Pod>(&self, address: u64) -> Option<T> {
        bytemuck::try_pod_read_unaligned(&self.binary.read_at_address(address, size_of::<T>() as u64)?).ok()
    }

    pub fn rule_at(&self, address: u64) -> Option<Rule> {
        self.tables.rule(self.file, self.binary.offset_of(address)?)
    }

    /// The function with CFI around an address.
    fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let offset = self.binary.offset_of(address)?;
        self.tables.with_cfi(self.file, offset, |_, _, entry, _| entry.start..entry.end())
    }

    /// The code that a function jumps to, each with whether it starts with no frame, as a function does.
    fn jump_targets(&self, function: &Range<u64>) -> Vec<(Range<u64>, bool)> {
        let length = (function.end - function.start).min(MAX_FUNCTION_BYTES);
        let bytes = self.binary.read_at_address(function.start, length).unwrap_or_default();
        let mut found = Vec::<(Range<u64>, bool)>::new();
        for target in calls::outside_targets(Code::new(function.start, &bytes)).into_iter().take(MAX_JUMP_TARGETS) {
            if !found.iter().any(|(known, _)| known.contains(&target)) {
                found.extend(self.function_at(target).map(|code| (code, self.rule_at(target) == Some(Rule::LEAF))));
            }
        }
        found
    }

    /// A function, and the cold parts that the compiler has moved away from it.
    pub fn parts_of(&self, function: Range<u64>) -> Vec<Range<u64>> {
        let cold = self.jump_targets(&function).into_iter().filter(|(_, is_function)| !is_function);
        cold.map(|(part, _)| part).chain([function]).collect()
    }

    /// The function in which another one ends, if there is just one.
    pub fn tail_call_of(&self, function: &Range<u64>) -> Option<Range<u64>> {
        let mut called = self.jump_targets(function).into_iter().filter(|(_, is_function)| *is_function);
        called.next().filter(|_| called.next().is_none()).map(|(function, _)| function)
    }
}
