//! One JSON object a line, for each distinct thread, CPU, stack and cause.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use crate::profile::{FrameKind, Profile, StackId, State, Word};
use crate::query::{Selection, Split, Threads, Time, Unit};

pub const SPLIT: Split = Split { threads: Threads::Each, cpus: true, time: Time::Whole, mixed_units: true };

#[derive(Serialize)]
struct Line<'a> {
    pid: u32,
    ppid: Option<u32>,
    tid: u32,
    comm: &'a str,
    command: &'a str,
    cgroup: Option<&'a str>,
    labels: BTreeMap<&'static str, &'a str>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pprof_labels: BTreeMap<&'a str, &'a str>,
    host: &'a str,
    cpu: u32,
    state: &'static str,
    samples: u64,
    weight: u64,
    unit: &'a str,
    ns: Option<u64>,
    longest_ns: Option<u64>,
    complete: bool,
    #[serde(rename = "cut")]
    truncation: Option<&'static str>,
    stack: Vec<Frame<'a>>,
    reason: Option<&'static str>,
    syscall: Option<&'a str>,
    object: Option<&'a str>,
    waker: Option<Waker<'a>>,
    idle: Option<bool>,
    delayed_by: Option<&'static str>,
    behind: Option<&'a str>,
}

#[derive(Serialize)]
struct Frame<'a> {
    function: Option<&'a str>,
    module: Option<&'a str>,
    build_id: Option<String>,
    offset: u64,
    file: Option<&'a str>,
    line: Option<u32>,
    inline: bool,
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    runtime: Option<&'static str>,
}

#[derive(Serialize)]
struct Waker<'a> {
    kind: &'static str,
    pid: Option<u32>,
    tid: Option<u32>,
    comm: Option<&'a str>,
    stack: Vec<Frame<'a>>,
}

fn known(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn frames(profile: &Profile, stack: StackId) -> Vec<Frame<'_>> {
    let real = profile.frames(stack).into_iter().filter(|frame| frame.kind != FrameKind::Marker);
    real.map(|frame| {
        let (function, module) = (&profile[frame.function], &profile[frame.module]);
        Frame {
            function: function.named.then_some(&function.name),
            module: known(&module.path),
            build_id: (!module.build_id.is_empty()).then(|| hex::encode(&module.build_id)),
            offset: frame.offset.0,
            file: profile.file(frame),
            line: Some(frame.line).filter(|&line| line > 0),
            inline: frame.inline,
            kind: frame.kind.word(),
            runtime: frame.kind.is_script().then(|| module.runtime().word()),
        }
    })
    .collect()
}

pub fn write(selection: &Selection, out: &mut dyn Write) -> io::Result<()> {
    let profile = &selection.profile;
    let mut text = Vec::new();
    for row in &selection.rows {
        let (thread, process, cause) = (&profile[row.thread], profile.process_of(row.thread), &profile[row.cause]);
        let (waits, truncation) = (row.state != State::Running, profile.truncation(row.stack));
        let line = Line {
            pid: process.pid.0,
            ppid: Some(process.parent.0).filter(|&pid| pid != 0),
            tid: thread.tid().0,
            comm: &thread.comm,
            command: &process.command,
            cgroup: known(&process.cgroup),
            labels: process.labels.known().collect(),
            pprof_labels: thread.labels.iter().map(|label| (label.key.as_str(), label.value.as_str())).collect(),
            host: &process.host,
            cpu: row.cpu,
            state: row.state.word(),
            samples: row.amount.samples,
            weight: row.weight,
            unit: if waits { "ns" } else { &selection.weight_unit },
            ns: (waits || selection.unit == Unit::Nanos).then_some(row.amount.value),
            longest_ns: (waits && row.state != State::Parked).then_some(row.amount.longest),
            complete: truncation.is_none(),
            truncation: truncation.map(Word::word),
            stack: frames(profile, row.stack),
            reason: cause.reason.map(Word::word),
            syscall: known(&cause.syscall),
            object: known(&cause.object),
            idle: matches!(row.state, State::Blocked | State::Parked).then_some(cause.idle.is_some()),
            delayed_by: cause.delayed_by.map(Word::word),
            behind: known(&cause.behind),
            waker: cause.waker.map(|waker| Waker {
                kind: waker.kind.word(),
                pid: waker.thread.map(|thread| profile.process_of(thread).pid.0),
                tid: waker.thread.map(|thread| profile[thread].tid().0),
                comm: waker.thread.map(|thread| profile[thread].comm.as_str()),
                stack: frames(profile, waker.stack),
            }),
        };
        text.clear();
        super::json::to_writer(&mut text, &line)?;
        text.push(b'\n');
        out.write_all(&text)?;
    }
    Ok(())
}
