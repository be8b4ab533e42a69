//! CRuby 3.1 to 4.0.

mod lines;

use spent_ebpf::runtimes::Subject;
use spent_ebpf::runtimes::ruby::{self, Layout};
use spent_recording::Runtime as RuntimeId;
use spent_symbols::binary::Glance;
use spent_sys::side_band::until_nul;

use super::code::Lines;
use super::{Build, Candidate, Code, Compiler, Description, LiveProcess, Runtime, Unsupported};
use crate::arch::generated::yjit_rule;

/// The offsets below are x86-64's, and a mutex may be larger elsewhere.
const LARGER_MUTEX: u32 = size_of::<libc::pthread_mutex_t>() as u32 - 40;
/// `PENDING_INTERRUPT_MASK` and `TRAP_INTERRUPT_MASK`.
const WAKING_INTERRUPTS: u32 = 0x2 | 0x8;

pub struct Ruby;

fn layout(version: &[u32]) -> Option<Layout> {
    let of_3_1 = Layout {
        is_3_1: 1,
        frame_bytes: 64,
        body_lines: 120,
        thread_context: 40,
        thread_native: 80,
        native_bytes: 88,
        thread_unblock: 248 + LARGER_MUTEX,
        ractor_running_context: 520 + 2 * LARGER_MUTEX,
        singleton_flag: 1 << 12,
        ..Layout::default()
    };
    let of_3_2 = Layout {
        is_3_1: 0,
        body_lines: 112,
        thread_context: 48,
        thread_native: 40,
        native_id: 8,
        thread_unblock: 200 + LARGER_MUTEX,
        ..of_3_1
    };
    // From here on a wait for the GVL has no timeout, so its waker is the holder.
    let of_3_3 = Layout {
        frame_bytes: 56,
        native_id: 16,
        native_bytes: 120,
        thread_unblock: 328 + LARGER_MUTEX,
        waking_interrupts: WAKING_INTERRUPTS,
        ractor_running_context: 0,
        class_name: 152,
        class_attached: 128,
        ..of_3_2
    };
    let of_3_4 = Layout { singleton_flag: 1 << 13, ..of_3_3 };
    let of_4_0 = |unblock| Layout { thread_unblock: unblock + LARGER_MUTEX, class_attached: 136, ..of_3_4 };
    Some(match version {
        [3, 1, _] => of_3_1,
        [3, 2, _] => of_3_2,
        [3, 3, _] => of_3_3,
        [3, 4, _] => of_3_4,
        [4, 0, ..6] => of_4_0(336),
        [4, 0, _] => of_4_0(344),
        _ => return None,
    })
}

impl Runtime for Ruby {
    fn id(&self) -> RuntimeId {
        RuntimeId::Ruby
    }

    fn may_be_in(&self, file: &Glance) -> bool {
        file.may_export("ruby_run_node")
    }

    fn examine(&self, file: &Candidate) -> Option<Result<Build, Unsupported>> {
        let [any, version, evaluator, its_caller] =
            file.binary.find_symbols(["ruby_run_node", "ruby_version", "rb_vm_exec", "rb_iseq_eval"]);
        let version = String::from_utf8_lossy(until_nul(&file.read::<[u8; 8]>(any.and(version)?.start)?)).into_owned();
        let build = || {
            let layout = layout(&version.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<_>>>()?)?;
            // From 3.3 it is not exported.
            let evaluator = evaluator.or_else(|| file.tail_call_of(&its_caller?))?;
            let compiler = Compiler { rule: yjit_rule(), is_shared: false, takes_evaluators_frame: false };
            Some(Build { compiler: Some(compiler), ..Build::new(&Self, layout, file.parts_of(evaluator)) })
        };
        Some(build().ok_or_else(|| Unsupported(format!("an unknown build of Ruby {version}"))))
    }

    fn decode(&self, Description { first_line, parts, .. }: &Description) -> Option<Code> {
        let &[label, file, class, method, entries, index] = &parts[..] else { return None };
        let name = qualified_name(&label.name(), &method.name(), &class.name(), class.detail != 0)?;
        Some(Code::new(self, name, file.name(), *first_line, Lines::Table(lines::decode(entries.bytes, index.bytes))))
    }

    fn walk(&self, subject: Subject, process: &mut LiveProcess) {
        process.walk::<ruby::Ruby>(subject);
    }
}

/// As Ruby's own backtraces have it from 3.4: `Cart#total`, `Cart.load` or `block in Cart#total`.
fn qualified_name(label: &str, method: &str, class: &str, is_singleton: bool) -> Option<String> {
    // `<main>` and `<class:Cart>` are no methods, and an anonymous class has no name or one with its address.
    let is_method =
        !method.is_empty() && !method.strip_prefix('<').is_some_and(|rest| rest.starts_with(char::is_alphabetic));
    let is_constant =
        class.starts_with(char::is_uppercase) && class.chars().all(|it| it.is_alphanumeric() || "_:".contains(it));
    match label.strip_suffix(method).filter(|_| is_method && is_constant) {
        Some(blocks) => Some(format!("{blocks}{class}{}{method}", if is_singleton { '.' } else { '#' })),
        None => Some(label.to_owned()).filter(|label| !label.is_empty()),
    }
}
