//! The CPU samples, each with its stack.

use std::io;

use rustc_hash::FxHashSet;

use super::Packets;
use super::proto::{self, Callstack, Frame, Interned, Mapping, Packet, Sample, Text};
use crate::profile::{FrameKind, State};
use crate::query::Selection;

pub fn write(selection: &Selection, packets: &mut Packets) -> io::Result<()> {
    let profile = &selection.profile;
    let (mut stacks, mut functions, mut modules) = (FxHashSet::default(), FxHashSet::default(), FxHashSet::default());
    for row in selection.rows.iter().filter(|row| row.state == State::Running) {
        packets.track(profile, row.thread)?;
        let mut new = Interned::default();
        if stacks.insert(row.stack) {
            let frames = profile.frames(row.stack).into_iter().map(|frame| {
                let (iid, mapping) = (frame.function.index() as u64 + 1, frame.module.index() as u64 + 1);
                if modules.insert(frame.module) {
                    // Perfetto puts a slash before each part.
                    let text = profile[frame.module].path.trim_start_matches('/').to_owned();
                    new.mapping_paths.push(Text { iid: mapping, text });
                    new.mappings.push(Mapping { iid: mapping, path: vec![mapping] });
                }
                if functions.insert(frame.function) {
                    new.function_names.push(Text { iid, text: profile.label(frame.function).into_owned() });
                    new.frames.push(Frame { iid, function_name: iid, mapping, offset: frame.offset.0 });
                }
                iid
            });
            let frames = frames.collect();
            new.callstacks.push(Callstack { iid: row.stack.index() as u64, frames });
        }
        let in_kernel = profile.walk(row.stack).next().is_some_and(|leaf| profile[leaf].kind == FrameKind::Kernel);
        let sample = Sample {
            cpu: row.cpu,
            pid: profile.process_of(row.thread).pid.0,
            tid: profile[row.thread].tid().0,
            callstack: row.stack.index() as u64,
            mode: if in_kernel { proto::KERNEL_MODE } else { proto::USER_MODE },
        };
        let interned = Some(new).filter(|new| !new.callstacks.is_empty());
        packets.write(Packet { timestamp: Some(row.time), interned, sample: Some(sample), ..Packet::default() })?;
    }
    Ok(())
}
