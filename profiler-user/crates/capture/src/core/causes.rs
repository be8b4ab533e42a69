//! Puts a wait into words: its reason, its system call, its object, and what kind of thing ended it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use spent_ebpf::records::{COMPAT_SYSCALL, Object, WaitDetails};
use spent_recording::{Address, Cause, Delay, Reason, State, WakerKind, object};
use spent_sys::side_band::until_nul;
use syscalls::Sysno;

use crate::arch::kernel::{INTERRUPT_ENTRIES, PAGE_FAULT_ENTRIES};

/// The 32-bit ABI has numbers of its own, which are not looked up.
pub fn syscall_name(number: u64) -> String {
    match Sysno::new(number as usize) {
        Some(syscall) => syscall.name().to_owned(),
        None if number & COMPAT_SYSCALL != 0 => format!("32-bit syscall {}", number as u32),
        None => format!("syscall {}", number as i32),
    }
}

fn any_starts_with(functions: &[&str], prefixes: &[&str]) -> bool {
    functions.iter().any(|function| prefixes.iter().any(|prefix| function.starts_with(prefix)))
}

/// How many frames at the leaf of a kernel stack are the profiler's hook, and the tracing that called it.
pub fn hook_frames(functions: &[&str]) -> usize {
    let is_hooked = |name: &&str| matches!(*name, "__schedule" | "schedule_tail" | "try_to_wake_up");
    let is_tracing = |name: &&&str| ["bpf_", "__bpf_", "__traceiter_"].iter().any(|prefix| name.starts_with(prefix));
    functions.iter().take(12).position(is_hooked).unwrap_or_else(|| functions.iter().take_while(is_tracing).count())
}

/// From the waker's kernel functions, leaf first. The innermost context is the one that woke.
pub fn waker_kind(functions: &[&str]) -> (WakerKind, usize) {
    const SOFTIRQS: &[&str] = &["__do_softirq", "handle_softirqs"];
    const TIMERS: &[&str] = &["hrtimer_wakeup", "__hrtimer_run_queues", "call_timer_fn", "process_timeout"];
    let find = |prefixes| functions.chunks(1).position(|function| any_starts_with(function, prefixes));
    let (interrupt, softirq) = (find(INTERRUPT_ENTRIES), find(SOFTIRQS));
    // An interrupt's own frames end at its entry; those beyond are of whatever it interrupted.
    let own_frames = interrupt.or(softirq).map_or(functions.len(), |last| last + 1);
    let kind = match (interrupt, softirq) {
        _ if functions.iter().all(|function| function.is_empty()) => WakerKind::Unknown,
        _ if any_starts_with(&functions[..own_frames], TIMERS) => WakerKind::Timer,
        // On loopback the sender itself delivers its packet, in a softirq that it runs on the spot.
        (None, Some(softirq))
            if any_starts_with(&functions[..softirq], &["process_backlog"])
                && any_starts_with(
                    &functions[softirq..],
                    &["__dev_queue_xmit", "ip_finish_output", "ip6_finish_output"],
                ) =>
        {
            WakerKind::Task
        }
        (_, Some(softirq)) if softirq < own_frames => WakerKind::Softirq,
        (Some(_), _) => WakerKind::Irq,
        _ => WakerKind::Task,
    };
    (kind, if kind == WakerKind::Task { functions.len() } else { own_frames })
}

/// The address of the futex that a wait is for, which is the only one that [`blocked`] may ask to have named.
/// It does not ask if the stack shows that the thread was stopped, or took a page fault.
pub fn lock_address(details: &WaitDetails) -> Option<Address> {
    let syscall = Sysno::new(details.syscall.try_into().ok()?)?.name();
    matches!(syscall, "futex" | "futex_wait").then_some(Address(details.arguments[0]))
}

/// A blocked wait's cause, but for its waker. `lock_name` names a futex by its address.
pub fn blocked(details: &WaitDetails, functions: &[&str], lock_name: impl FnOnce(Address) -> String) -> Cause {
    if let Some(holder) = holder(functions) {
        // Its registers still tell of the system call that it has left, or has yet to make.
        let (state, reason) = (State::Blocked.into(), Reason::Stopped.into());
        return Cause { state, reason, object: holder.to_owned(), ..Cause::default() };
    }
    let syscall = u64::try_from(details.syscall).map(syscall_name).unwrap_or_default();
    let object = &details.object;
    let reason = reason(&syscall, object, functions);
    let for_work = match syscall.as_str() {
        _ if matches!(reason, Reason::PageFault | Reason::Disk | Reason::Lock) => false,
        "accept" | "accept4" | "wait4" | "waitid" | "pause" | "rt_sigsuspend" | "rt_sigtimedwait" => true,
        "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => true,
        // arm64 has no `pause`, so the C library polls nothing for ever.
        "ppoll" if object.descriptors == 0 && details.arguments[2] == 0 => true,
        // A kernel thread that has nothing to do.
        "" => any_starts_with(functions, &["kthread", "ret_from_fork"]),
        // A Unix socket that listens. Its path looks like that of a peer.
        _ if reason == Reason::Poll && i32::from(object.family) == libc::AF_UNIX && object.peer_port == 0 => true,
        _ => object.descriptors > 1,
    };
    let object = match (reason, lock_address(details)) {
        (Reason::Lock, Some(address)) => lock_name(address),
        (Reason::PageFault, _) => String::new(),
        _ => describe(object),
    };
    let (reason, object) = if reason == Reason::Lock && object == object::SLEEP {
        (Reason::Sleep, String::new())
    } else {
        (reason, object)
    };
    Cause { state: State::Blocked.into(), reason: reason.into(), syscall, object, for_work, ..Cause::default() }
}

pub fn runnable(details: &WaitDetails) -> Cause {
    let (delayed_by, behind) = match details.wait.is_throttled {
        0 => (Delay::Busy, String::from_utf8_lossy(until_nul(bytemuck::bytes_of(&details.behind))).into_owned()),
        _ => (Delay::Quota, String::new()),
    };
    Cause { state: State::Runnable.into(), delayed_by: delayed_by.into(), behind, ..Cause::default() }
}

/// What holds a thread that has been stopped from outside. `functions` is leaf first.
fn holder(functions: &[&str]) -> Option<&'static str> {
    let is_scheduler = |function: &&&str| matches!(**function, "__schedule" | "schedule");
    let sleeper = functions.iter().find(|function| !is_scheduler(function))?;
    match sleeper.split('.').next()? {
        "do_signal_stop" => Some("signal"),
        "ptrace_stop" => Some("debugger"),
        // The cgroup freezer's trap is often inlined.
        "do_freezer_trap" | "get_signal" | "__refrigerator" => Some("freezer"),
        _ => None,
    }
}

fn reason(syscall: &str, object: &Object, functions: &[&str]) -> Reason {
    const DISK: &[&str] = &[
        "io_schedule",
        "jbd2_",
        "balance_dirty_pages",
        "submit_bio_wait",
        "blk_",
        "folio_wait_",
        "wait_on_page",
        "__wait_on_buffer",
        "xlog_",
        "wait_transaction_locked",
        "wb_wait_for_completion",
        "rq_qos_wait",
    ];
    const KERNEL_LOCK: &[&str] = &["__mutex_lock", "mutex_lock", "rwsem_down", "down_read", "down_write", "rt_mutex"];
    let through = |prefixes| any_starts_with(functions, prefixes);
    let file_type = u32::from(object.mode) & libc::S_IFMT;
    match syscall {
        _ if through(&["handle_mm_fault"]) || through(PAGE_FAULT_ENTRIES) => Reason::PageFault,
        "futex" | "futex_wait" | "futex_waitv" | "flock" | "fcntl" | "semop" | "semtimedop" => Reason::Lock,
        "nanosleep" | "clock_nanosleep" | "pause" | "rt_sigsuspend" | "rt_sigtimedwait" => Reason::Sleep,
        "poll" | "ppoll" | "select" | "pselect6" if object.descriptors == 0 => Reason::Sleep,
        "poll" | "ppoll" | "select" | "pselect6" | "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => Reason::Poll,
        "wait4" | "waitid" | "vfork" => Reason::Child,
        "fsync" | "fdatasync" | "sync" | "syncfs" | "sync_file_range" | "msync" => Reason::Disk,
        _ if through(DISK) => Reason::Disk,
        _ if file_type == libc::S_IFSOCK => Reason::Network,
        _ if file_type == libc::S_IFIFO || through(&["fifo_open", "pipe_"]) => Reason::Pipe,
        _ if through(KERNEL_LOCK) => Reason::Lock,
        "clone" | "clone3" => Reason::Child,
        // A call that a signal or a debugger interrupted goes on under this name.
        "restart_syscall" if through(&["futex"]) => Reason::Lock,
        "restart_syscall" if through(&["do_restart_poll"]) => Reason::Poll,
        "restart_syscall" => Reason::Sleep,
        // A wait that has not ended lacks the scheduler's frames, which tell a file's lock from its disk.
        _ if matches!(file_type, libc::S_IFREG | libc::S_IFDIR | libc::S_IFBLK) && through(&["__schedule"]) => {
            Reason::Disk
        }
        _ => Reason::Other,
    }
}

fn describe(object: &Object) -> String {
    let name = &object.name[..usize::from(object.name_bytes).min(object.name.len())];
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let peer = |address: IpAddr| match u16::from_be(object.peer_port) {
        0 => format!("port {}", object.own_port),
        port => SocketAddr::new(address.to_canonical(), port).to_string(),
    };
    let [a, b, c, d, ..] = object.peer_address;
    match (u32::from(object.mode) & libc::S_IFMT, i32::from(object.family), name) {
        (libc::S_IFSOCK, libc::AF_INET, _) => peer(Ipv4Addr::new(a, b, c, d).into()),
        (libc::S_IFSOCK, libc::AF_INET6, _) => peer(Ipv6Addr::from(object.peer_address).into()),
        (libc::S_IFSOCK, _, []) => format!("socket:[{}]", object.inode),
        (libc::S_IFSOCK, _, [0, abstract_name @ ..]) => format!("@{}", text(until_nul(abstract_name))),
        _ if object.name_is_reversed != 0 => {
            let parts: Vec<&[u8]> = name.split(|&byte| byte == 0).filter(|part| !part.is_empty()).rev().collect();
            format!("{}/{}", if object.name_is_truncated != 0 { "…" } else { "" }, text(&parts.join(&b'/')))
        }
        (libc::S_IFIFO, ..) => format!("pipe:[{}]", object.inode),
        _ => text(until_nul(name)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait_in(syscall: i64) -> WaitDetails {
        let mut details: WaitDetails = bytemuck::Zeroable::zeroed();
        details.syscall = syscall;
        details.arguments[0] = 0x1000;
        details
    }

    #[test]
    fn only_a_wait_for_a_futex_has_a_lock_address() {
        assert_eq!(lock_address(&wait_in(libc::SYS_futex)), Some(Address(0x1000)));
        let same_number_in_32_bit_abi = libc::SYS_futex | COMPAT_SYSCALL as i64;
        for syscall in [libc::SYS_flock, libc::SYS_futex_waitv, libc::SYS_read, same_number_in_32_bit_abi, -1] {
            assert_eq!(lock_address(&wait_in(syscall)), None, "{syscall}");
        }
    }

    #[test]
    fn a_futex_is_named_unless_the_thread_waits_for_something_else() {
        let details = wait_in(libc::SYS_futex);
        let object = |function: &str| blocked(&details, &[function], |at| at.to_string()).object;
        assert_eq!(object("futex_wait_queue"), "0x1000");
        assert_eq!(object("handle_mm_fault"), "");
        assert_eq!(object("ptrace_stop"), "debugger");
    }

    #[test]
    fn the_innermost_context_is_the_waker() {
        let kind = |stack: &str| waker_kind(&Vec::from_iter(stack.replace("IRQ", INTERRUPT_ENTRIES[0]).split(' ')));
        assert_eq!(kind("try_to_wake_up futex_wake do_syscall_64"), (WakerKind::Task, 3));
        assert_eq!(kind("try_to_wake_up blk_mq_end_request IRQ vfs_read"), (WakerKind::Irq, 3));
        assert_eq!(kind("try_to_wake_up hrtimer_wakeup IRQ"), (WakerKind::Timer, 3));
        assert_eq!(kind("try_to_wake_up net_rx_action handle_softirqs IRQ f"), (WakerKind::Softirq, 4));
        assert_eq!(kind("try_to_wake_up IRQ call_timer_fn __do_softirq"), (WakerKind::Irq, 2));
        assert_eq!(kind("try_to_wake_up process_backlog __do_softirq __dev_queue_xmit"), (WakerKind::Task, 4));
        assert_eq!(kind(" "), (WakerKind::Unknown, 2));
    }
}
