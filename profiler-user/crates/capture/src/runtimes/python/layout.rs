//! Where each version keeps things. Up to 3.12 that is fixed; from 3.13 the runtime has a table of its own offsets.

use spent_ebpf::runtimes::python::{Layout, entries};

use crate::runtimes::Candidate;

/// The lowest byte of a version number. Structs may change until the first of these.
pub const RELEASE_CANDIDATE: u8 = 0xc0;
pub const FINAL_RELEASE: u8 = 0xf0;

/// Four words, and two mutexes with their condition variables.
const GIL_BYTES: u32 = 32 + 2 * (size_of::<libc::pthread_mutex_t>() + size_of::<libc::pthread_cond_t>()) as u32;
/// The most that the walker reads of one struct.
const LARGEST_STRUCT: u32 = 256;

/// `state` and `code_type` are the addresses of `_PyRuntime` and `PyCode_Type`. `None` for an unknown layout.
pub fn of(file: &Candidate, minor: u8, state: u64, code_type: u64) -> Option<Layout> {
    let (mut layout, code_size) = match minor {
        9..=12 => fixed(minor),
        _ => from_table(&file.read(state)?, minor)?,
    };
    let state = u32::try_from(state).ok()?;
    layout.dialect = minor.into();
    layout.code_type = code_type.try_into().ok()?;
    layout.first_interpreter = layout.first_interpreter.checked_add(state)?;
    if layout.global_gil != 0 {
        layout.global_gil = layout.global_gil.checked_add(state)?;
    }
    layout.code_bytes = layout.code_lines.checked_add(8)?;
    // The type's own idea of its size shows a build whose objects have more fields.
    let basic_size: u64 = file.read(code_type + u64::from(layout.object_bytes) + 16)?;
    let fits = [layout.code_bytes, layout.frame_bytes, layout.thread_id].iter().all(|&bytes| bytes < LARGEST_STRUCT);
    (fits && basic_size == u64::from(code_size)).then_some(layout)
}

/// With the size of a code object without its instructions.
fn fixed(minor: u8) -> (Layout, u32) {
    let of_3_9 = Layout {
        entries: entries::EVERY_FRAME,
        first_interpreter: 32,
        global_gil: 352,
        interpreter_threads: 8,
        gil_holder: 8,
        gil_bytes: GIL_BYTES,
        thread_next: 8,
        thread_interpreter: 16,
        thread_id: 176,
        thread_frame: 24,
        frame_bytes: 112,
        frame_previous: 24,
        frame_code: 32,
        frame_position: 104,
        object_bytes: 16,
        code_name: 112,
        code_file: 104,
        code_lines: 120,
        code_first_line: 40,
        ascii_text: 48,
        other_text: 72,
        string_kind_shift: 2,
        ..Layout::default()
    };
    let of_3_11 = Layout {
        entries: entries::FLAG,
        first_interpreter: 40,
        global_gil: 360,
        interpreter_threads: 16,
        thread_id: 152,
        thread_frame: 56,
        has_c_frames: 1,
        c_frame_current: 8,
        c_frame_previous: 16,
        frame_bytes: 72,
        frame_previous: 48,
        frame_position: 56,
        frame_entry: 68,
        code_name: 128,
        code_file: 112,
        code_lines: 136,
        code_first_line: 72,
        code_instructions: 184,
        ..of_3_9
    };
    let of_3_12 = Layout {
        entries: entries::SHIM,
        global_gil: 0,
        interpreter_threads: 72,
        interpreter_gil: 384,
        thread_id: 136,
        c_frame_current: 0,
        frame_previous: 8,
        frame_code: 0,
        frame_entry: 70,
        code_first_line: 68,
        code_version: 92,
        code_instructions: 192,
        ascii_text: 40,
        other_text: 56,
        ..of_3_11
    };
    match minor {
        9 => (of_3_9, 176),
        10 => (Layout { frame_position: 96, ..of_3_9 }, 176),
        11 => (of_3_11, of_3_11.code_instructions),
        _ => (of_3_12, of_3_12.code_instructions),
    }
}

/// Where some groups and fields of `_Py_DebugOffsets` are, in words. A group starts with its struct's size.
struct Places {
    gil: usize,
    thread: usize,
    thread_id: usize,
    frame: usize,
    code: usize,
    object: usize,
}

fn from_table(table: &[u64; 64], minor: u8) -> Option<(Layout, u32)> {
    let Places { gil, thread, thread_id, frame, code, object } = match minor {
        13 => Places { gil: 14, thread: 19, thread_id: 24, frame: 28, code: 34, object: 44 },
        14 => Places { gil: 15, thread: 22, thread_id: 27, frame: 31, code: 39, object: 50 },
        15 => Places { gil: 15, thread: 22, thread_id: 30, frame: 39, code: 47, object: 58 },
        _ => return None,
    };
    let is_plausible = table[0].to_le_bytes() == *b"xdebugpy" && table[2..].iter().all(|&word| word < 1 << 24);
    let table = is_plausible.then_some(table.map(|word| word as u32))?;
    let (is_free_threaded, object_bytes) = (table[2] != 0, table[object]);
    let from_3_14 = |index: usize| if minor >= 14 { table[index] } else { 0 };
    let gil_holder = table[gil + 4].checked_sub(table[gil + 1])?;
    let (code_file, code_first_line) = (table[code + 1], table[code + 5]);
    let layout = Layout {
        entries: entries::SHIM,
        first_interpreter: table[5],
        interpreter_next: table[8],
        interpreter_threads: table[9],
        interpreter_gil: table[gil],
        gil_holder,
        gil_bytes: GIL_BYTES + gil_holder - 8,
        thread_next: table[thread + 2],
        thread_interpreter: table[thread + 3],
        thread_frame: table[thread + 4],
        thread_id: table[thread_id],
        frame_previous: table[frame + 1],
        frame_code: table[frame + 2],
        frame_position: table[frame + 3],
        frame_bytes: table[frame + 4],
        frame_entry: table[frame + 5],
        frame_copy: from_3_14(frame + 7),
        object_bytes,
        code_file,
        code_name: table[code + 3],
        code_lines: table[code + 4],
        code_first_line,
        // The table lacks it, so it is used only if the fields around it are where they were.
        code_version: if code_file == code_first_line + 44 { code_first_line + 24 } else { 0 },
        code_instructions: table[code + 9],
        code_copies: from_3_14(code + 10),
        ascii_text: object_bytes + 24,
        other_text: object_bytes + 40,
        string_kind_shift: if is_free_threaded && minor >= 14 { 8 } else { 2 },
        ..Layout::default()
    };
    (table[object + 1] + 8 == object_bytes).then_some((layout, layout.code_instructions))
}
