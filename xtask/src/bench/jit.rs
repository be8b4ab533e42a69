//! What the frames of Java and JavaScript cost, beside native ones.

use std::fs;

use anyhow::{Context, Result};

use super::figures::{Series, Targets, heading, row};
use super::watch::{Owned, measure};
use super::{Bench, sys};
use crate::shell::{Run as _, find_program};

/// The cost of a frame is the difference between two stacks of these depths.
const DEPTHS: [u32; 2] = [20, 220];
const CLASSES: u32 = 200;

/// A program that counts for some seconds under a chain of calls. Each function has code of its own.
struct Language {
    name: &'static str,
    file: &'static str,
    /// The innermost function, which is `level0`.
    leaf: &'static str,
    /// `THIS` and `CALLEE` stand for two numbers.
    level: &'static str,
    /// `TOP` stands for the outermost function's number.
    main: &'static str,
    command: &'static [&'static str],
}

const LANGUAGES: [Language; 3] = [
    Language {
        name: "C",
        file: "deep.c",
        leaf: "#include <stdlib.h>\n#include <time.h>\n#define FUNCTION __attribute__((noipa)) int
            FUNCTION level0(int x) { for (int turn = 0; turn < 20000; turn++) x = (x * 31 + turn) & 0xffffff; return x; }",
        level: "FUNCTION levelTHIS(int x) { return levelCALLEE(x) + THIS; }",
        main: "int main(int count, char **words) { for (long end = time(0) + atoi(words[1]); time(0) < end; ) levelTOP(1); }",
        command: &["./deep"],
    },
    Language {
        name: "Java",
        file: "Deep.java",
        leaf: "public class Deep {
            static int level0(int x) { for (int turn = 0; turn < 20000; turn++) x = (x * 31 + turn) & 0xffffff; return x; }",
        level: "static int levelTHIS(int x) { return levelCALLEE(x) + THIS; }",
        main: "public static void main(String[] words) {
            for (long end = System.nanoTime() + Long.parseLong(words[0]) * 1000000000; System.nanoTime() < end; ) levelTOP(1); } }",
        command: &["java", "-XX:-Inline", "-cp", ".", "Deep"],
    },
    Language {
        name: "Node.js",
        file: "deep.cjs",
        leaf: "function level0(x) { for (let turn = 0; turn < 20000; turn++) x = (x * 31 + turn) & 0xffffff; return x; }",
        level: "function levelTHIS(x) { return levelCALLEE(x) + THIS; }",
        main: "for (const end = Date.now() + process.argv[2] * 1000; Date.now() < end; ) levelTOP(1);",
        command: &["node", "--max-inlined-bytecode-size=0", "deep.cjs"],
    },
];

struct Run {
    ebpf_ns: f64,
    own_seconds: f64,
    percent_complete: f64,
}

impl Language {
    fn build(&self, bench: &Bench, depth: u32) -> Result<()> {
        let level =
            |this: u32| self.level.replace("THIS", &this.to_string()).replace("CALLEE", &(this - 1).to_string());
        let levels = Vec::from_iter((1..depth).map(level)).join("\n");
        let main = self.main.replace("TOP", &(depth - 1).to_string());
        fs::write(bench.path(self.file), format!("{}\n{levels}\n{main}\n", self.leaf))?;
        match self.name {
            "C" => bench.command("cc").args(["-O2", "-fomit-frame-pointer", self.file, "-o", "deep"]).run(),
            "Java" => bench.command("javac").arg(self.file).run(),
            _ => Ok(()),
        }
    }

    fn run(&self, bench: &Bench, depth: u32) -> Result<Run> {
        self.build(bench, depth)?;
        let mut record = bench.spent(&["record", "-e", "cpu-clock", "-F", "999", "--"]);
        let usage = measure(record.args(self.command).arg(bench.seconds().to_string()))?;
        let info = bench.info()?;
        Ok(Run {
            ebpf_ns: usage.sampling_seconds * 1e9 / info.total("samples"),
            own_seconds: usage.childless_cpu_seconds,
            percent_complete: info.percent_complete(),
        })
    }
}

/// Sources that keep javac's inference of types busy. Returns their paths.
fn write_library(bench: &Bench) -> Result<Vec<String>> {
    const METHOD: &str = "Map<String, List<Integer>> groupTHIS(List<String> words) {
        return words.stream().filter(word -> word.length() > THIS).map(word -> word + THIS)
            .collect(Collectors.groupingBy(String::trim, Collectors.mapping(String::length, Collectors.toList()))); }\n";
    let methods = String::from_iter((0..8).map(|index| METHOD.replace("THIS", &index.to_string())));
    let write = |index| {
        let name = format!("Part{index}.java");
        let source = format!("import java.util.*; import java.util.stream.*;\nclass Part{index} {{\n{methods}}}\n");
        Ok(fs::write(bench.path(&name), source).map(|()| name)?)
    };
    (0..if bench.quick { CLASSES / 20 } else { CLASSES }).map(write).collect()
}

pub fn beside_native(bench: &Bench) -> Result<()> {
    for program in ["javac", "node"] {
        find_program(program).with_context(|| format!("{program} is not installed"))?;
    }
    let _timing = sys::time_programs()?;
    let mut runs = [const { Vec::<[Run; 2]>::new() }; LANGUAGES.len()];
    for _ in 0..bench.rounds {
        for (language, runs) in LANGUAGES.iter().zip(&mut runs) {
            runs.push([language.run(bench, DEPTHS[0])?, language.run(bench, DEPTHS[1])?]);
        }
    }
    type Measure = fn(&[Run; 2]) -> f64;
    const PER_FRAME: Measure = |[shallow, deep]| (deep.ebpf_ns - shallow.ebpf_ns) / f64::from(DEPTHS[1] - DEPTHS[0]);
    let series = |runs: &[[Run; 2]], measure: Measure| Series::from_iter(runs.iter().map(measure));
    heading([""].into_iter().chain(LANGUAGES.iter().map(|language| language.name)));
    let rows: [(&str, Measure); 4] = [
        ("eBPF time per sample under 20 calls, µs", |[shallow, _]| shallow.ebpf_ns / 1e3),
        ("eBPF time per further frame, ns", PER_FRAME),
        ("own CPU time under 20 calls, s", |[shallow, _]| shallow.own_seconds),
        ("complete stacks, %", |[shallow, deep]| shallow.percent_complete.min(deep.percent_complete)),
    ];
    for (title, measure) in rows {
        row([title.to_owned()].into_iter().chain(runs.iter().map(|runs| series(runs, measure).to_string())));
    }

    println!();
    let targets = Targets::begin();
    for (language, own) in LANGUAGES.iter().zip(&runs).skip(1) {
        let measure = format!("{}: eBPF time per frame, over C's", language.name);
        targets.ratio(&measure, &series(own, PER_FRAME), Some(series(&runs[0], PER_FRAME)), 2.0);
    }
    // As a child of `spent`, it would count in that peak.
    let javac = Owned(bench.command("javac").args(["-d", "classes"]).args(write_library(bench)?).spawn()?);
    let usage = measure(&mut bench.spent(&["record", "-p", &javac.0.id().to_string()]))?;
    targets.note("javac: complete stacks, %", Series::from_iter([bench.info()?.percent_complete()]));
    targets.at_most("javac: peak RSS, MB", &Series::from_iter([usage.peak_rss_mb]), 150.0);
    Ok(())
}
