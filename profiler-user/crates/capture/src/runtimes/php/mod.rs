//! PHP 8.1 to 8.5, without thread safety.

use std::ops::Range;

use memchr::memmem;
use spent_ebpf::arch::Rule;
use spent_ebpf::runtimes::Subject;
use spent_ebpf::runtimes::php::{self, Layout};
use spent_recording::Runtime as RuntimeId;
use spent_symbols::binary::{Binary, Glance};

use super::code::Lines;
use super::{Build, Candidate, Code, Compiler, Description, LiveProcess, Runtime, Unsupported};

/// No symbol has the version, but this header does.
const BEFORE_VERSION: &[u8] = b"X-Powered-By: PHP/";
const SEARCHED_BLOCKS: usize = 128;
const BLOCK_BYTES: usize = 256 << 10;

pub struct Php;

/// As in "8.2".
fn version(binary: &Binary) -> Option<String> {
    let constants = binary.section_header(".rodata")?;
    let size = constants.size();
    // The engine is linked last, after megabytes of its extensions' tables.
    (0..size as usize).step_by(BLOCK_BYTES).rev().take(SEARCHED_BLOCKS).find_map(|start| {
        let block = binary.part_of(constants, start as u64..size.min(start.saturating_add(BLOCK_BYTES + 32) as u64))?;
        let version = block.get(memmem::find(&block, BEFORE_VERSION)? + BEFORE_VERSION.len()..)?;
        Some(String::from_utf8_lossy(version.get(..3)?).into_owned())
    })
}

fn layout(version: &str, globals: u64) -> Option<Layout> {
    let (current_call, function_op_count, function_ops, function_file) = match version {
        "8.1" => (488, 68, 72, 144),
        "8.2" => (488, 80, 88, 152),
        "8.3" => (488, 76, 80, 144),
        "8.4" => (488, 96, 104, 168),
        "8.5" => (512, 96, 104, 168),
        _ => return None,
    };
    let current_call = globals.checked_add(current_call)?.try_into().ok()?;
    Some(Layout { current_call, function_op_count, function_ops, function_file })
}

/// The rule of the evaluator's body, which is nearly all of it. The JIT's code keeps that frame as it is.
fn body_rule(file: &Candidate, evaluator: &Range<u64>) -> Option<Rule> {
    let rule_at = |quarter: u64| file.rule_at(evaluator.start + (evaluator.end - evaluator.start) / 4 * quarter);
    let [first, second, third] = [1, 2, 3].map(rule_at);
    if first == second { first } else { third }.map(Rule::assumed)
}

impl Runtime for Php {
    fn id(&self) -> RuntimeId {
        RuntimeId::Php
    }

    fn may_be_in(&self, file: &Glance) -> bool {
        file.may_export("zend_execute_ex")
    }

    fn examine(&self, file: &Candidate) -> Option<Result<Build, Unsupported>> {
        let [evaluator, globals] = file.binary.find_symbols(["execute_ex", "executor_globals"]);
        let (evaluator, version) = (evaluator?, version(file.binary).unwrap_or_default());
        let Some(globals) = globals else {
            return Some(Err(Unsupported(format!("a thread-safe build of PHP {version}"))));
        };
        let Some(layout) = layout(&version, globals.start) else {
            return Some(Err(Unsupported(format!("an unknown build of PHP {version}"))));
        };
        let compiler = |rule| Compiler { rule, is_shared: true, takes_evaluators_frame: true };
        let compiler = body_rule(file, &evaluator).map(compiler);
        Some(Ok(Build { compiler, ..Build::new(&Self, layout, file.parts_of(evaluator)) }))
    }

    fn decode(&self, Description { first_line, parts, .. }: &Description) -> Option<Code> {
        let &[function, file, class] = &parts[..] else { return None };
        let (function, file, class) = (function.name(), file.name(), class.name());
        // An anonymous class's name goes on after a NUL. From 8.4, a closure's name has its class in it.
        let name = match class.split('\0').next() {
            _ if function.is_empty() => "{main}".to_owned(),
            Some(class) if !class.is_empty() && !function.starts_with("{closure:") => format!("{class}::{function}"),
            _ => function,
        };
        (!file.is_empty()).then(|| Code::new(self, name, file, *first_line, Lines::Positions))
    }

    fn walk(&self, subject: Subject, process: &mut LiveProcess) {
        process.walk::<php::Php>(subject);
    }
}
