//! Tells what a Java thread waits for. The futex is no help, as each thread sleeps on one of its own.

use std::ops::Range;

use spent_ebpf::records::Collections;
use spent_recording::{MonotonicTime, object};
use spent_symbols::binary::Binary;

use crate::stack::RawFrame;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It holds the thread until an operation of the VM is over, which may be a collection.
    Safepoint,
    Allocation,
    /// It waits until the collector has freed memory.
    Stall,
    Monitor,
}

/// How the mangled names of the VM's functions start.
const FUNCTIONS: [(&str, Role); 17] = [
    ("_ZN20SafepointSynchronize5block", Role::Safepoint),
    ("_ZN18SafepointMechanism", Role::Safepoint),
    ("_ZN8VMThread7execute", Role::Safepoint),
    ("_ZN8VMThread19wait_until_executed", Role::Safepoint),
    ("_ZNK12MemAllocator", Role::Allocation),
    ("_ZN15G1CollectedHeap23attempt_allocation_slow", Role::Allocation),
    ("_ZN14ZPageAllocator16alloc_page_stall", Role::Stall),
    ("_ZN14ZPageAllocator19alloc_page_blocking", Role::Stall),
    ("_ZN20ShenandoahController20handle_alloc_failure", Role::Stall),
    ("_ZN23ShenandoahControlThread20handle_alloc_failure", Role::Stall),
    ("_ZN8GCLocker17stall_until_clear", Role::Stall),
    ("JVM_GC", Role::Stall),
    ("_ZN13ObjectMonitor5enter", Role::Monitor),
    ("_ZN13ObjectMonitor6EnterI", Role::Monitor),
    ("_ZN13ObjectMonitor8ReenterI", Role::Monitor),
    ("_ZN13ObjectMonitor14enter_internal", Role::Monitor),
    ("_ZN13ObjectMonitor16reenter_internal", Role::Monitor),
];

/// By link-time address.
pub fn roles_in(vm: &Binary) -> Vec<(Range<u64>, Role)> {
    vm.pick_symbols(".symtab", |name| Some(FUNCTIONS.iter().find(|(start, _)| name.starts_with(start.as_bytes()))?.1))
}

#[derive(Default)]
pub struct Collector {
    count: Option<u32>,
    /// The last time at which a pause was going on, or was found to have begun.
    seen_at: MonotonicTime,
}

impl Collector {
    pub fn note(&mut self, state: Collections, time: MonotonicTime) {
        if self.count.replace(state.count).is_some_and(|last| last != state.count) || state.is_active != 0 {
            self.seen_at = time;
        }
    }

    /// `roles` are those of the thread's native frames, the innermost first.
    pub fn wait_object(&self, start: MonotonicTime, roles: &[Role]) -> Option<&'static str> {
        match roles.first()? {
            Role::Monitor => Some(object::MONITOR),
            _ if self.seen_at >= start || roles.contains(&Role::Stall) => Some(object::COLLECTOR),
            Role::Safepoint => Some(object::SAFEPOINT),
            Role::Allocation | Role::Stall => None,
        }
    }
}

/// For a wait that the class library made.
pub fn library_wait_object(frames: &[RawFrame]) -> Option<&'static str> {
    const PARKING: [&str; 4] = [
        "jdk.internal.misc.Unsafe.",
        "sun.misc.Unsafe.",
        "java.util.concurrent.locks.",
        "java.util.concurrent.Semaphore",
    ];
    let mut methods = frames.iter().filter_map(|frame| match frame {
        RawFrame::Script { code, .. } => Some(&*code.name),
        _ => None,
    });
    if methods.clone().next()?.starts_with("java.lang.Thread.sleep") {
        return Some(object::SLEEP);
    }
    methods.by_ref().take_while(|name| PARKING.iter().any(|start| name.starts_with(start))).find_map(|name| {
        let class = name.rsplit('.').nth(1)?.split('$').next()?;
        object::JAVA_LOCKS.into_iter().find(|lock| *lock == class)
    })
}
