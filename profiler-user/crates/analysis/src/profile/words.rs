//! What the recording's enumerations are called in reports and in JSON.

use spent_recording::{LossKind, Mode};

use super::{Delay, FrameKind, Reason, State, Truncation, WakerKind};

pub trait Word {
    fn word(self) -> &'static str;
}

macro_rules! words {
    ($($kind:ident { $($variant:ident $word:literal)* })*) => {$(
        impl Word for $kind {
            fn word(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }
        }
    )*};
}

words! {
    State { Running "running" Runnable "runnable" Blocked "blocked" Parked "parked" }
    Mode { All "all" User "user" Kernel "kernel" }
    FrameKind { Native "native" Kernel "kernel" Jit "jit" Interpreted "interpreted" Compiled "jit" Marker "marker" }
    WakerKind { Unknown "unknown" Task "task" Timer "timer" Irq "irq" Softirq "softirq" }
    Delay { Unknown "unknown" Busy "busy" Quota "quota" }
    Reason {
        Other "other" Lock "lock" Sleep "sleep" Disk "disk" Network "network" Pipe "pipe" Poll "poll" Child "child"
        PageFault "page-fault" Stopped "stopped" Scheduler "scheduler" Mutex "mutex" Channel "channel" Select "select"
        WaitGroup "wait-group" Condition "condition" Collector "gc"
    }
    LossKind {
        Samples "samples" Waits "waits" ProcessEvents "process-events" Threads "threads" Syscalls "syscalls"
        Throttles "throttles" Tables "tables" Execs "execs" Switches "switches" SkippedSyscalls "skipped-syscalls"
        Unknown "unknown-records" Timeline "timeline" Labels "labels" Other "other"
    }
    Truncation {
        TooDeep "too-deep" NoUnwindData "no-unwind-data" UnknownMapping "unknown-mapping"
        UnreadableFile "unreadable-file" CopyLimit "copy-limit" UnreadableStack "unreadable-stack"
        ReplacedMapping "replaced-mapping" Compat "32-bit" BadUnwindData "bad-unwind-data" ThreadMoved "thread-moved"
        KernelTooDeep "kernel-too-deep" Backlog "backlog" KernelEntry "kernel-entry"
        BrokenChain "broken-chain" RuntimeNotReady "runtime-not-ready" CodeGone "code-gone"
        GoroutineMoved "goroutine-moved" Other "other"
    }
}
