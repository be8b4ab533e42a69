//! The Firefox Profiler's processed format: a track for each thread, and a marker for each wait.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use fxprof_processed_profile as fx;
use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use crate::profile::{FrameKind, FunctionId, ModuleId, Nanos, Profile, StackId, State, Word};
use crate::query::{Row, Selection, Split, Threads, Time, Unit};

pub const SPLIT: Split = Split { threads: Threads::Each, cpus: false, time: Time::Events, mixed_units: false };

struct WaitMarker {
    name: fx::StringHandle,
    category: fx::CategoryHandle,
    fields: [fx::StringHandle; 4],
}

const fn field(key: &'static str, label: &'static str) -> fx::StaticSchemaMarkerField {
    fx::StaticSchemaMarkerField {
        key,
        label,
        format: fx::MarkerFieldFormat::String,
        flags: fx::MarkerFieldFlags::SEARCHABLE,
    }
}

impl fx::StaticSchemaMarker for WaitMarker {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "Wait";
    const CHART_LABEL: Option<&'static str> = Some("{marker.data.syscall} {marker.data.object}");
    const TABLE_LABEL: Option<&'static str> = Self::CHART_LABEL;
    const FIELDS: &'static [fx::StaticSchemaMarkerField] = &[
        field("reason", "Reason"),
        field("syscall", "System call"),
        field("object", "On"),
        field("waker", "Woken by"),
    ];

    fn name(&self, _: &mut fx::Profile) -> fx::StringHandle {
        self.name
    }

    fn category(&self, _: &mut fx::Profile) -> fx::CategoryHandle {
        self.category
    }

    fn string_field_value(&self, index: u32) -> fx::StringHandle {
        self.fields[index as usize]
    }

    fn number_field_value(&self, _: u32) -> f64 {
        unreachable!("every field is a string")
    }
}

struct Builder<'a> {
    profile: &'a Profile,
    out: fx::Profile,
    /// For native, kernel, JIT and interpreted code.
    code: [fx::CategoryHandle; 4],
    /// For runnable and blocked threads.
    waiting: [fx::CategoryHandle; 2],
    /// By [`FunctionId`].
    frames: Vec<fx::Frame>,
    /// Those of the current thread.
    stacks: FxHashMap<StackId, fx::StackHandle>,
}

fn at(time: Nanos) -> fx::Timestamp {
    fx::Timestamp::from_nanos_since_reference(time)
}

/// The format ties a function to its library through an address, so a function's number serves as one.
fn function_frames(profile: &Profile, out: &mut fx::Profile) -> Vec<fx::Frame> {
    let functions = || (0..profile.function_count() as u32).map(|id| (id, &profile[FunctionId(id)]));
    let mut symbols = BTreeMap::<ModuleId, Vec<fx::Symbol>>::new();
    for (address, function) in functions().filter(|(_, function)| function.kind != FrameKind::Marker) {
        symbols.entry(function.module).or_default().push(fx::Symbol {
            address,
            size: Some(1),
            name: profile.label(FunctionId(address)).into_owned(),
        });
    }
    let library = |(module, symbols): (ModuleId, _)| {
        let (name, path) = (profile.module_name(module).to_owned(), profile[module].path.clone());
        let library = out.add_lib(fx::LibraryInfo {
            debug_name: name.clone(),
            name,
            debug_path: path.clone(),
            path,
            // With its real ID, a symbol server would be asked for code at those numbers.
            debug_id: fx::debugid::DebugId::nil(),
            code_id: None,
            arch: None,
            symbol_table: Some(Arc::new(fx::SymbolTable::new(symbols))),
        });
        (module, library)
    };
    let libraries: FxHashMap<_, _> = symbols.into_iter().map(library).collect();
    let frames = functions().map(|(address, function)| match function.kind {
        FrameKind::Marker => fx::Frame::Label(out.intern_string(&function.name)),
        _ => fx::Frame::RelativeAddressFromInstructionPointer(libraries[&function.module], address),
    });
    frames.collect()
}

impl Builder<'_> {
    fn push(
        &mut self,
        thread: fx::ThreadHandle,
        callers: Option<fx::StackHandle>,
        frame: fx::Frame,
        category: fx::CategoryHandle,
    ) -> fx::StackHandle {
        let frame = fx::FrameInfo { frame, category_pair: category.into(), flags: fx::FrameFlags::empty() };
        let frame = self.out.intern_frame(thread, frame);
        self.out.intern_stack(thread, callers, frame)
    }

    fn stack(&mut self, thread: fx::ThreadHandle, stack: StackId) -> Option<fx::StackHandle> {
        if let Some(&known) = self.stacks.get(&stack) {
            return Some(known);
        }
        let mut handle = None;
        for frame in self.profile.frames(stack) {
            let category = match frame.kind {
                FrameKind::Native => self.code[0],
                FrameKind::Kernel => self.code[1],
                FrameKind::Jit => self.code[2],
                FrameKind::Interpreted | FrameKind::Compiled => self.code[3],
                FrameKind::Marker => fx::CategoryHandle::OTHER,
            };
            handle = Some(self.push(thread, handle, self.frames[frame.function.index()].clone(), category));
        }
        self.stacks.extend(handle.map(|handle| (stack, handle)));
        handle
    }

    /// A wait is a marker, and a sample at each end, between which the viewer draws it.
    fn wait(&mut self, thread: fx::ThreadHandle, row: &Row, weight: i32) {
        let (profile, cause) = (self.profile, &self.profile[row.cause]);
        let (start, end) = (row.time, row.time.saturating_add(row.amount.value.min(row.amount.longest)));
        let category = self.waiting[usize::from(row.state == State::Blocked)];
        let name = self.out.intern_string(&format!("[{}]", row.state.word()));
        let callers = self.stack(thread, row.stack);
        let stack = Some(self.push(thread, callers, fx::Frame::Label(name), category));
        for (time, weight) in [(start, weight.min(1)), (end.saturating_sub(1).max(start), weight - weight.min(1))] {
            if weight > 0 {
                self.out.add_sample(thread, at(time), stack, fx::CpuDelta::ZERO, weight);
            }
        }
        let waker = cause.waker.map_or("", |waker| waker.thread.map_or(waker.kind.word(), |id| &profile[id].comm));
        let fields = [cause.reason.map_or("", Word::word), &cause.syscall, &cause.object, waker];
        let marker = WaitMarker { name, category, fields: fields.map(|text| self.out.intern_string(text)) };
        let marker = self.out.add_marker(thread, fx::MarkerTiming::Interval(at(start), at(end)), marker);
        self.out.set_marker_stack(thread, marker, callers);
    }
}

pub fn write(selection: &Selection, out: &mut dyn Write) -> io::Result<()> {
    let (profile, header) = (&selection.profile, &selection.facts.header);
    let (period, is_time) = (selection.running().period(), selection.unit == Unit::Nanos);
    let interval = if is_time { period } else { selection.facts.duration() / selection.total().samples.max(1) };
    let mut fx = fx::Profile::new(
        header.command.first().unwrap_or(&header.target),
        fx::ReferenceTimestamp::from_duration_since_unix_epoch(Duration::from_nanos(selection.origin.0)),
        fx::SamplingInterval::from_nanos(interval.max(1)),
    );
    fx.set_os_name(&format!("Linux {}", header.kernel));
    fx.set_symbolicated(true);
    let code = [
        ("User", fx::CategoryColor::Yellow),
        ("Kernel", fx::CategoryColor::Orange),
        ("JIT", fx::CategoryColor::Green),
        ("Script", fx::CategoryColor::LightBlue),
    ];
    let waiting = [("Runnable", fx::CategoryColor::Purple), ("Blocked", fx::CategoryColor::Blue)];
    let mut builder = Builder {
        profile,
        code: code.map(|(name, color)| fx.add_category(name, color)),
        waiting: waiting.map(|(name, color)| fx.add_category(name, color)),
        frames: function_frames(profile, &mut fx),
        stacks: FxHashMap::default(),
        out: fx,
    };

    // A thread has one track in each program that it ran, under its last name there.
    let mut tracks = IndexMap::<_, Vec<&Row>>::new();
    for rows in selection.rows.chunk_by(|a, b| a.thread == b.thread) {
        let thread = &profile[rows[0].thread];
        tracks.entry((thread.process, thread.identity)).or_default().extend(rows);
    }
    let mut processes = FxHashMap::default();
    for mut rows in tracks.into_values() {
        rows.sort_by_key(|row| row.time);
        let (latest, start) = (rows[rows.len() - 1].thread, at(rows[0].time));
        let (thread, process) = (&profile[latest], profile.process_of(latest));
        let owner = *(processes.entry(thread.process))
            .or_insert_with(|| builder.out.add_process(&process.command, process.pid.0, start));
        let track = builder.out.add_thread(owner, thread.tid().0, start, thread.tid() == process.pid.main_thread());
        builder.out.set_thread_name(track, &thread.comm);
        builder.stacks.clear();
        // Weights are whole periods; what rounding leaves over goes to the state's next event.
        let mut owed = [period / 2; 3];
        for row in rows {
            let owed = &mut owed[row.state as usize];
            *owed += row.amount.value;
            let weight = (*owed / period).min(i32::MAX as u64);
            *owed -= weight * period;
            if row.state == State::Running {
                let cpu = fx::CpuDelta::from_nanos(if is_time { row.amount.value } else { interval });
                let stack = builder.stack(track, row.stack);
                builder.out.add_sample(track, at(row.time), stack, cpu, weight as i32);
            } else {
                builder.wait(track, row, weight as i32);
            }
        }
    }
    let mut out = BufWriter::new(out);
    super::json::to_writer(&mut out, &builder.out)?;
    out.flush()
}
