//! What the frames of Java and JavaScript cost, beside native ones.

use std::fs;

use anyhow::{Context, Result};

use super::figures::{Series, Targets, heading, row};
use super::turns::{LONG_TURN, Sampler, Turn, Workload};
use super::watch::{Owned, Watched, measure};
use super::{Bench, sys};
use crate::shell::{Run as _, find_program};

/// The cost of a frame is the difference between two stacks of these depths.
pub const DEPTHS: [u32; 2] = [20, 220];
const RATE: u32 = 999;
const TURNS_A_ROUND: usize = 4;
const CLASSES: u32 = 200;

/// A [`Workload`] that counts under a chain of calls. Each function has code of its own.
pub struct Language {
    name: &'static str,
    file: &'static str,
    /// The innermost function, which is `level0`.
    leaf: &'static str,
    /// `THIS` and `CALLEE` stand for two numbers.
    level: &'static str,
    /// `TOP` stands for the outermost function's number.
    main: &'static str,
    /// `FOLDER` stands for where it is built, in both.
    compiler: &'static [&'static str],
    command: &'static [&'static str],
}

const C: Language = Language {
    name: "C",
    file: "deep.c",
    leaf: "#include <stdio.h>\n#define FUNCTION __attribute__((noipa)) int
        FUNCTION level0(int x) { for (int turn = 0; turn < 20000; turn++) x = (x * 31 + turn) & 0xffffff; return x; }",
    level: "FUNCTION levelTHIS(int x) { return levelCALLEE(x) + THIS; }",
    main: r#"int main(void) { for (int units; scanf("%d", &units) == 1; puts(""), fflush(stdout)) while (units--) levelTOP(1); }"#,
    compiler: &["cc", "-O2", "-fomit-frame-pointer", "FOLDER/deep.c", "-o", "FOLDER/deep"],
    command: &["FOLDER/deep"],
};

pub const JAVA: Language = Language {
    name: "Java",
    file: "Deep.java",
    leaf:
        "public class Deep { static int sum;
        static int level0(int x) { for (int turn = 0; turn < 20000; turn++) x = (x * 31 + turn) & 0xffffff; return x; }",
    level: "static int levelTHIS(int x) { return levelCALLEE(x) + THIS; }",
    main: "public static void main(String[] words) {
        for (var input = new java.util.Scanner(System.in); input.hasNextInt(); System.out.println())
            for (int units = input.nextInt(); units > 0; units--) sum += levelTOP(1); } }",
    compiler: &["javac", "FOLDER/Deep.java"],
    command: &["java", "-XX:-Inline", "-cp", "FOLDER", "Deep"],
};

const NODE: Language = Language {
    name: "Node.js",
    file: "deep.cjs",
    leaf: "function level0(x) { for (let turn = 0; turn < 20000; turn++) x = (x * 31 + turn) & 0xffffff; return x; }",
    level: "function levelTHIS(x) { return levelCALLEE(x) + THIS; }",
    main: "process.stdin.on('data', (line) => { for (let units = Number(line); units > 0; units--) levelTOP(1); console.log(); });",
    compiler: &[],
    command: &["node", "--max-inlined-bytecode-size=0", "FOLDER/deep.cjs"],
};

const LANGUAGES: [Language; 3] = [C, JAVA, NODE];

impl Language {
    /// Returns the command that runs it.
    pub fn build(&self, bench: &Bench, depth: u32) -> Result<Vec<String>> {
        let level =
            |this: u32| self.level.replace("THIS", &this.to_string()).replace("CALLEE", &(this - 1).to_string());
        let levels = Vec::from_iter((1..depth).map(level)).join("\n");
        let main = self.main.replace("TOP", &(depth - 1).to_string());
        let folder = bench.path(&format!("{}-{depth}", self.name));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(self.file), format!("{}\n{levels}\n{main}\n", self.leaf))?;
        let spelled =
            |words: &[&str]| Vec::from_iter(words.iter().map(|it| it.replace("FOLDER", &folder.to_string_lossy())));
        if let [compiler, arguments @ ..] = &spelled(self.compiler)[..] {
            bench.command(compiler).args(arguments).run()?;
        }
        Ok(spelled(self.command))
    }
}

/// One chain, with a `spent` of its own.
struct Chain {
    workload: Workload,
    recorder: Watched,
    recording: String,
    sampler: Sampler,
    /// For each round.
    ebpf_ns: Vec<f64>,
}

impl Chain {
    fn start(bench: &Bench, language: &Language, depth: u32) -> Result<Self> {
        let (command, recording) = (language.build(bench, depth)?, format!("{}-{depth}.spent", language.name));
        let mut workload = Workload::start(bench.command(&command[0]).args(&command[1..]))?;
        let (rate, pid) = (RATE.to_string(), workload.process.0.id().to_string());
        let recorder = Watched::start(&mut bench.spent(&[
            "record",
            "-e",
            "cpu-clock",
            "-F",
            &rate,
            "-p",
            &pid,
            "-o",
            &recording,
        ]))?;
        recorder.wait_until_attached()?;
        (0..40).try_for_each(|_| workload.burst().map(drop))?;
        Ok(Self { workload, sampler: Sampler::of_profiler(recorder.pid())?, recorder, recording, ebpf_ns: Vec::new() })
    }

    /// Returns the eBPF time per sample, and the percentage of complete stacks.
    fn finish(self, bench: &Bench) -> Result<(Series, f64)> {
        self.recorder.signal(libc::SIGINT);
        self.recorder.wait()?;
        Ok((Series::from_iter(self.ebpf_ns), bench.info_of(&self.recording)?.percent_complete()))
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
    let chains = LANGUAGES.iter().flat_map(|language| DEPTHS.map(|depth| Chain::start(bench, language, depth)));
    let mut chains = chains.collect::<Result<Vec<_>>>()?;
    for _ in 0..bench.rounds {
        let mut sums = Vec::from_iter(chains.iter().map(|_| Turn { wall_ns: 0.0, ebpf_ns: 0.0 }));
        for _ in 0..TURNS_A_ROUND {
            for (chain, sum) in chains.iter_mut().zip(&mut sums) {
                let turn = chain.sampler.take_turn(&mut chain.workload, LONG_TURN)?;
                (sum.wall_ns, sum.ebpf_ns) = (sum.wall_ns + turn.wall_ns, sum.ebpf_ns + turn.ebpf_ns);
            }
        }
        chains.iter_mut().zip(sums).for_each(|(chain, sum)| chain.ebpf_ns.push(sum.ebpf_ns_per_sample(RATE)));
    }
    let results = chains.into_iter().map(|chain| chain.finish(bench)).collect::<Result<Vec<_>>>()?;
    type Pair = [(Series, f64); 2];
    let pairs: &[Pair] = results.as_chunks().0;
    let per_frame = |[shallow, deep]: &Pair| deep.0.less(&shallow.0).scaled(1.0 / f64::from(DEPTHS[1] - DEPTHS[0]));
    let add_row = |title: &str, measure: &dyn Fn(&Pair) -> Series| {
        row([title.to_owned()].into_iter().chain(pairs.iter().map(|pair| measure(pair).to_string())));
    };
    heading([""].into_iter().chain(LANGUAGES.iter().map(|language| language.name)));
    add_row("eBPF time per sample under 20 calls, µs", &|[shallow, _]| shallow.0.scaled(1e-3));
    add_row("eBPF time per further frame, ns", &per_frame);
    add_row("complete stacks, %", &|[shallow, deep]| Series::from_iter([shallow.1.min(deep.1)]));

    println!();
    let targets = Targets::begin();
    for (language, pair) in LANGUAGES.iter().zip(pairs).skip(1) {
        let measure = format!("{}: eBPF time per frame, over C's", language.name);
        targets.ratio(&measure, &per_frame(pair), Some(per_frame(&pairs[0])), 2.0);
    }
    // As a child of `spent`, it would count in that peak.
    let javac = Owned(bench.command("javac").args(["-d", "classes"]).args(write_library(bench)?).spawn()?);
    let usage = measure(&mut bench.spent(&["record", "-p", &javac.0.id().to_string()]))?;
    targets.note("javac: complete stacks, %", Series::from_iter([bench.info()?.percent_complete()]));
    targets.at_most("javac: peak RSS, MB", &Series::from_iter([usage.peak_rss_mb]), 150.0);
    Ok(())
}
