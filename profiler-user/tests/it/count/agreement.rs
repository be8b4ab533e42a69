//! The counts equal those of gcov and callgrind.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use object::{Object, ObjectSegment};

use super::{Counts, count};
use crate::support::*;

/// Returns the lines that gcov counts and `spent` does not, and the number that gcov counts.
fn assert_agrees_with_gcov(source: &Path) -> (Vec<String>, usize) {
    let scratch = Scratch::new();
    let build = |flags: &[&str]| run(scratch.command("gcc").args(["-O0", "-g", "-pthread"]).arg(source).args(flags));
    build(&["-o", "plain"]).succeeded();
    build(&["--coverage", "-fprofile-update=atomic", "-c", "-o", "covered.o"]).succeeded();
    run(scratch.command("gcc").args(["--coverage", "-pthread", "covered.o", "-o", "covered"])).succeeded();
    run(&mut scratch.command("./covered")).succeeded();
    let report = run(scratch.command("gcov").args(["--json-format", "--stdout", "covered.o"])).succeeded();
    let report: serde_json::Value = serde_json::from_str(&report.stdout).unwrap();
    let listed = report["files"][0]["lines"].as_array().unwrap();

    let counts = count(&scratch, &["-f", "*", "-m", "plain", "--lines", "--", "./plain"]).0;
    let ours: BTreeMap<_, _> = counts.functions.iter().flat_map(|it| &it.lines).map(|it| (it.line, it.count)).collect();
    let text = fs::read_to_string(source).unwrap();
    let mut unknown = Vec::new();
    for line in listed {
        let number = line["line_number"].as_u64().unwrap() as u32;
        match ours.get(&number).copied().flatten() {
            Some(count) => assert_eq!(Some(count), line["count"].as_u64(), "line {number} of {source:?}"),
            None => unknown.push(text.lines().nth(number as usize - 1).unwrap().trim().to_owned()),
        }
    }
    (unknown, listed.len())
}

case!(lines_equal_gcovs, Host, X86, Root, Uprobes, Tool("gcc"), Tool("gcov"));
fn lines_equal_gcovs() {
    for source in ["branchy.c", "machine.c"] {
        let (unknown, lines) = assert_agrees_with_gcov(&workload_source(source));
        assert!(lines > 30 && unknown.len() * 100 <= lines * 5, "of {lines} lines, these have no count: {unknown:?}");
    }
}

case!(loops_without_a_test_equal_gcov_or_are_unknown, Host, X86, Root, Uprobes, Tool("gcc"), Tool("gcov"));
fn loops_without_a_test_equal_gcov_or_are_unknown() {
    let (unknown, _) = assert_agrees_with_gcov(&workload_source("endless.c"));
    let is_disputed = |line: &String| line.starts_with("void opens_with_") || line.contains("= 0;; ");
    assert!(unknown.iter().all(is_disputed) && unknown.len() <= 8, "{unknown:?}");
}

/// How often each instruction of the program ran, by its address as linked.
fn callgrind(scratch: &Scratch, program: &str) -> BTreeMap<u64, u64> {
    let flags = ["--skip-plt=no", "--dump-instr=yes", "--dump-line=no", "--compress-pos=no", "--compress-strings=no"];
    run(scratch.command("valgrind").args(["--tool=callgrind", "--callgrind-out-file=out"]).args(flags).arg(program))
        .succeeded();
    let text = fs::read_to_string(scratch.path("out")).unwrap();
    let (mut counts, mut is_ours, mut lines) = (BTreeMap::new(), false, text.lines());
    while let Some(line) = lines.next() {
        if let Some(object) = line.strip_prefix("ob=") {
            is_ours = Path::new(object).file_name() == Path::new(program).file_name();
        } else if line.starts_with("calls=") {
            // What follows is the cost of the callee.
            lines.next();
        } else if let Some((address, count)) = line.strip_prefix("0x").and_then(|it| it.split_once(' '))
            && is_ours
        {
            *counts.entry(u64::from_str_radix(address, 16).unwrap()).or_default() += count.parse::<u64>().unwrap();
        }
    }
    counts
}

fn assert_agrees_with_callgrind(program: &str, glob: &str, calls: &[(&str, u64)]) {
    let scratch = Scratch::new();
    let assert_calls = |counts: &Counts| {
        calls.iter().for_each(|&(name, calls)| assert_eq!(counts.calls(name), Some(calls), "{name}"));
    };
    assert_calls(&count(&scratch, &["-f", glob, "-m", "branchy", "--", program]).0);
    let counts = count(&scratch, &["-f", glob, "-m", "branchy", "--lines", "--", program]).0;
    assert_calls(&counts);

    let (truth, bytes) = (callgrind(&scratch, program), fs::read(program).unwrap());
    let file = object::read::elf::ElfFile64::<object::Endianness>::parse(&*bytes).unwrap();
    let blocks: Vec<_> = counts.functions.iter().flat_map(|function| &function.blocks).collect();
    for block in &blocks {
        let Some(count) = block.count else { continue };
        let segment = file.segments().filter(|segment| segment.file_range().0 <= block.offset).last().unwrap();
        let start = block.offset - segment.file_range().0 + segment.address();
        assert_eq!(truth.get(&start).copied().unwrap_or(0), count, "the block at {start:#x}");
        // A missed way into the block would show in its later instructions.
        for (address, &runs) in truth.range(start..start + block.bytes) {
            let is_repeated = bytes[(block.offset + address - start) as usize] == 0xf3;
            assert!(runs == count || is_repeated, "{address:#x} ran {runs} times, and its block {count}");
        }
    }
    let known = blocks.iter().filter(|block| block.count.is_some()).count();
    println!("{known} of {} blocks have a count", blocks.len());
    assert!(blocks.len() > 15 && known * 100 >= blocks.len() * 95);
}

case!(optimised_c_equals_callgrind, Host, X86, Root, Uprobes, Tool("cc"), Tool("clang"), Tool("valgrind"));
fn optimised_c_equals_callgrind() {
    let calls = [("br_loops", 4), ("br_recurse", 177), ("br_drain", 30), ("br_unused", 0), ("br_switch", 155)];
    assert_agrees_with_callgrind(&c("branchy", &[]), "br_*", &calls);
    assert_agrees_with_callgrind(&c("branchy", &["-fno-pie", "-no-pie"]), "br_*", &calls);
    // This Valgrind cannot read clang's DWARF 5.
    assert_agrees_with_callgrind(&compile("clang", "branchy.c", &["-O2", "-gdwarf-4", "-pthread"]), "br_*", &calls);
}

case!(optimised_cpp_equals_callgrind, Host, X86, Root, Uprobes, Tool("g++"), Tool("valgrind"));
fn optimised_cpp_equals_callgrind() {
    let calls =
        [("br::check(int)", 100), ("br::Square::area() const", 20), ("br::attempt(br::Shape const&, int)", 100)];
    assert_agrees_with_callgrind(&compile("g++", "branchy.cpp", &["-O2", "-g"]), "br::*", &calls);
}

case!(optimised_rust_equals_callgrind, Host, X86, Root, Uprobes, Tool("rustc"), Tool("valgrind"));
fn optimised_rust_equals_callgrind() {
    // Valgrind finds the code only if it has pages of its own.
    let program =
        compile("rustc", "branchy.rs", &["-Copt-level=2", "-g", "-Clink-arg=-Wl,-z,separate-loadable-segments"]);
    assert_agrees_with_callgrind(&program, "branchy::br_*", &[("branchy::br_run", 10), ("branchy::br_step", 41)]);
}

fn lacks_avx2() -> Option<String> {
    (!std::fs::read_to_string("/proc/cpuinfo").unwrap().contains(" avx2"))
        .then(|| "it needs a CPU with AVX2".to_owned())
}

case!(vector_code_gives_the_same_output_under_probes, Both, X86, Root, Uprobes, Tool("cc"), Check(lacks_avx2));
fn vector_code_gives_the_same_output_under_probes() {
    let (scratch, program) = (Scratch::new(), c("vectors", &["-mavx2", "-fcf-protection=none"]));
    let (counts, ran) = count(&scratch, &["-f", "vec_*", "--lines", "--", &program]);
    assert_eq!(ran.stdout, run(&mut scratch.command(&program)).succeeded().stdout);
    assert_eq!(["vec_mix", "vec_equal", "vec_store"].map(|name| counts.calls(name)), [10, 160, 160].map(Some));
}
