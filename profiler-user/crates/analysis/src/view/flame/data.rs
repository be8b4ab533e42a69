//! The profile as the page's script reads it. page/data.js describes each field.

use std::collections::BTreeMap;
use std::io;

use serde::Serialize;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Data {
    pub title: String,
    pub facts: Vec<String>,
    pub notes: Vec<String>,
    pub lead: String,
    pub(super) opens_on_goroutines: bool,
    pub(super) unit: String,
    pub(super) functions: Vec<Function>,
    pub(super) files: Vec<String>,
    pub(super) sites: Sites,
    pub(super) source: BTreeMap<u32, String>,
    pub(super) kernel_site: u32,
    pub(super) frames: Option<&'static str>,
    #[serde(skip)]
    pub(super) stacks: Stacks,
    pub(super) threads: Vec<Thread>,
    pub(super) causes: Vec<Cause>,
    pub(super) wakers: Vec<String>,
    pub(super) channels: &'static [&'static str],
    #[serde(skip)]
    pub(super) rows: Rows,
    pub(super) time: Option<Time>,
    pub(super) noise: Option<Noise>,
}

fn common_divisor(one: i64, other: i64) -> i64 {
    if other == 0 { one.abs() } else { common_divisor(other, one % other) }
}

/// Its length, a unit, and each value's difference from the one before in that unit. Most then take one byte.
/// A difference of 0 is followed by the number of values that it is for.
fn write_column<T: Copy + TryInto<i64>>(values: &[T], out: &mut Vec<u8>) -> io::Result<()> {
    let values = Vec::from_iter(values.iter().map(|&value| value.try_into().unwrap_or(i64::MAX)));
    let unit = values.iter().copied().fold(0, common_divisor).max(1);
    let mut write = |number| leb128::write::signed(out, number).map(drop);
    write(values.len() as i64)?;
    write(unit)?;
    let mut last = 0;
    for run in values.chunk_by(i64::eq) {
        let difference = (run[0] - std::mem::replace(&mut last, run[0])) / unit;
        if difference != 0 {
            write(difference)?;
        }
        if let repeats @ 1.. = run.len() - usize::from(difference != 0) {
            write(0)?;
            write(repeats as i64)?;
        }
    }
    Ok(())
}

impl Data {
    /// JSON, and then the longest columns in LEB128, which a browser reads much faster.
    pub(super) fn to_bytes(&self) -> io::Result<Vec<u8>> {
        let (json, mut out, rows) = (serde_json::to_vec(self)?, Vec::new(), &self.rows);
        leb128::write::signed(&mut out, json.len() as i64)?;
        out.extend(json);
        for column in [&self.stacks.up, &self.stacks.site, &rows.stack, &rows.thread, &rows.cause] {
            write_column(column, &mut out)?;
        }
        write_column(&rows.channel, &mut out)?;
        write_column(&rows.weight, &mut out)?;
        if let Some(time) = &self.time {
            for cells in std::iter::once(&time.cells).chain(time.paths.iter().map(|path| &path.cells)) {
                write_column(&cells.row, &mut out)?;
                for column in [&cells.start, &cells.length, &cells.weight] {
                    write_column(column, &mut out)?;
                }
            }
        }
        Ok(out)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    User,
    Kernel,
    Group,
    Wait,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Function {
    pub name: String,
    pub module: String,
    pub kind: Kind,
    /// Tells apart modules with one file name.
    #[serde(skip)]
    pub module_number: usize,
}

/// A site's flags.
pub mod flag {
    pub const INLINED: u8 = 1;
    /// A script's frame, or a Rust program's own.
    pub const SERVED: u8 = 2;
    /// In a stack that has such frames, `--frames app` drops it.
    pub const NOT_APP: u8 = 4;
    pub const NOT_NATIVE: u8 = 8;
    /// `--frames app` drops it in any stack.
    pub const NEVER_APP: u8 = 16;
}

#[derive(Default, Serialize)]
pub struct Sites {
    pub func: Vec<u32>,
    pub file: Vec<u32>,
    pub line: Vec<u32>,
    pub flags: Vec<u8>,
}

#[derive(Default)]
pub struct Stacks {
    pub up: Vec<u32>,
    pub site: Vec<u32>,
}

#[derive(Serialize)]
pub struct Thread {
    pub command: u32,
    pub process: u32,
    pub thread: u32,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cause {
    pub site: u32,
    pub object: String,
    pub waker: u32,
    pub waker_thread: String,
    pub waker_stack: u32,
}

#[derive(Default)]
pub struct Rows {
    pub stack: Vec<u32>,
    pub thread: Vec<u32>,
    pub cause: Vec<u32>,
    pub channel: Vec<u8>,
    pub weight: Vec<u64>,
}

/// Microseconds on the recordings' time line.
pub type Micros = u64;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Time {
    pub start: Micros,
    pub end: Micros,
    pub bucket: Micros,
    pub interval: Micros,
    pub is_exact: bool,
    pub clock_ms: Option<u64>,
    pub active: Vec<[Micros; 2]>,
    #[serde(skip)]
    pub cells: Cells,
    pub lanes: Vec<Lane>,
    pub stretches: Vec<Stretch>,
    pub paths: Vec<Path>,
    pub opens_on_path: bool,
}

#[derive(Default)]
pub struct Cells {
    pub row: Vec<u32>,
    pub start: Vec<Micros>,
    pub length: Vec<Micros>,
    pub weight: Vec<u64>,
}

#[derive(Default, Serialize)]
pub struct Lane {
    pub site: u32,
    pub start: Micros,
    pub lengths: Vec<Micros>,
    pub row: Vec<u32>,
    pub waker: Vec<u32>,
    pub flags: Vec<u8>,
}

#[derive(Serialize)]
pub struct Stretch {
    pub site: u32,
    pub start: Micros,
    pub end: Micros,
    pub text: String,
}

#[derive(Serialize)]
pub struct Path {
    pub site: u32,
    pub note: String,
    #[serde(skip)]
    pub cells: Cells,
    pub pieces: BTreeMap<u32, Vec<Micros>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Noise {
    pub bound: f64,
    pub quantum: [f64; 2],
    pub capacity: [f64; 2],
    pub common: f64,
    pub variance: Vec<f64>,
    pub spreads: BTreeMap<u32, [f64; 2]>,
    pub total_spread: f64,
    pub commands: Vec<u32>,
    pub edited: Vec<u32>,
}
