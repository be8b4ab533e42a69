//! Goes through the Go functions of a page. Their rules come from the architecture's own module.

use std::ops::Range;

use spent_symbols::binary::{Binary, GoFunction, GoTable};

use super::page::{MAX_GO_RUNTIME_FUNCTIONS, Rules};
use crate::arch::go;

/// The most changes of depth that are decoded for one page.
const MAX_RUNS: usize = 1 << 17;
/// The runtime has about twenty functions in all that switch stacks.
const MAX_SWITCHING_FUNCTIONS: usize = 64;

/// No more of a function is read for what its instructions tell.
const MAX_CODE_BYTES: u64 = 4096;

/// A function's address, and its first instructions.
pub fn code_of(binary: &Binary, function: GoFunction) -> Option<(u64, Vec<u8>)> {
    let length = function.end.checked_sub(function.start)?.min(MAX_CODE_BYTES);
    Some((function.start, binary.read_at_address(function.start, length)?))
}

/// The same for one of the runtime's, by its name.
pub fn runtime_code(binary: &Binary, table: &GoTable, name: &[u8]) -> Option<(u64, Vec<u8>)> {
    code_of(binary, table.functions_in(0..u64::MAX).take(MAX_GO_RUNTIME_FUNCTIONS).find(|it| it.name() == name)?)
}

pub fn is_runtime(function: &[u8]) -> bool {
    function.starts_with(b"runtime.") || function.starts_with(b"internal/runtime/")
}

/// The addresses and rules of each Go function that touches `wanted`.
pub fn rules(binary: &Binary, table: &GoTable, wanted: Range<u64>) -> Vec<(Range<u64>, Rules)> {
    let (mut runs_left, mut switching_functions) = (MAX_RUNS, 0);
    // One more byte, as the signal stub's rule starts just before it.
    let functions = table.functions_in(wanted.start..wanted.end.saturating_add(1));
    let functions = functions.take((wanted.end - wanted.start) as usize + 1).filter_map(|function| {
        let depths = function.stack_depths().take(runs_left).take_while(|(run, _)| run.start <= wanted.end);
        let depths: Vec<_> = depths.collect();
        runs_left -= depths.len();
        // C code that Go's own linker placed has no depths.
        let end = depths.last()?.0.end;
        switching_functions += usize::from(function.switches_stacks());
        let rules = go::rules(binary, table, &function, &depths, switching_functions <= MAX_SWITCHING_FUNCTIONS);
        Some((rules.first()?.0..end, rules))
    });
    functions.collect()
}
