//! Gives the core its events, and carries out its effects.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use spent_recording::{Address, ModuleKind};
use spent_symbols::KernelSymbols;
use spent_sys::task::monotonic_now;
use tokio::sync::Notify;

use super::pool::Pool;
use super::{Output, UnnamedWindow};
use crate::bpf::Programs;
use crate::core::{ClosedWindow, Core, Effect, Event};
use crate::request::{Reply, Request};
use crate::stack::{KernelFrame, bare_module};
use crate::workers::Workers;

enum Done {
    Reply(Reply),
    Written(Output, io::Result<()>),
}

pub struct Driver {
    pub core: Core,
    /// Whether [`Effect::Settled`] and [`Effect::Flushed`] have come. The session clears them.
    pub has_settled: bool,
    pub has_flushed: bool,
    workers: Arc<Workers>,
    pool: Pool<Done>,
    kernel_symbols: KernelSymbols,
    /// Absent while a worker writes to it. A disk may stall as well as any other read or write.
    output: Option<Output>,
    unwritten: Vec<u8>,
    closed_window: Option<Box<ClosedWindow>>,
    has_waiting_jobs: bool,
}

impl Driver {
    pub fn new(core: Core, workers: Workers, kernel_symbols: KernelSymbols, output: Output) -> io::Result<Self> {
        Ok(Self {
            core,
            has_settled: false,
            has_flushed: false,
            workers: Arc::new(workers),
            pool: Pool::new()?,
            kernel_symbols,
            output: Some(output),
            unwritten: Vec::new(),
            closed_window: None,
            has_waiting_jobs: false,
        })
    }

    pub fn notifier(&self) -> Arc<Notify> {
        self.pool.notifier()
    }

    /// Whether [`Driver::exchange`] has to be called soon, with or without a notice.
    pub fn needs_ticks(&self) -> bool {
        self.has_waiting_jobs || self.core.waits_for_workers() || !self.has_written_all()
    }

    pub fn has_written_all(&self) -> bool {
        self.output.is_some() && self.unwritten.is_empty()
    }

    /// Its requests start at the next [`Driver::exchange`].
    pub fn send(&mut self, event: Event, programs: &mut Programs) {
        let mut effects = VecDeque::from(self.core.handle(event));
        while let Some(effect) = effects.pop_front() {
            match effect {
                Effect::Request(request) => self.submit(request),
                Effect::NameKernelAddresses(addresses) => {
                    let names = addresses.into_iter().map(|address| (address, self.kernel_frame(address))).collect();
                    effects.extend(self.core.handle(Event::KernelNames(names)));
                }
                Effect::SetMappings { key, version, mappings } => programs.tables.set_mappings(key, version, &mappings),
                Effect::RemoveMappings { key } => programs.tables.remove_mappings(key),
                Effect::SetInterpreter(pid, interpreter) => {
                    programs.tables.set_interpreter(pid, interpreter.map(|it| *it))
                }
                Effect::SetCodeEpoch(epoch) => programs.control.set_code_epoch(epoch),
                Effect::SetClock(clock) => programs.control.set_clock(clock),
                Effect::Write(mut bytes) => self.unwritten.append(&mut bytes),
                Effect::Settled => self.has_settled = true,
                Effect::Flushed => self.has_flushed = true,
                Effect::WindowClosed(window) => self.closed_window = Some(window),
            }
        }
    }

    /// Takes the workers' results, after waiting up to `wait` for the first, and starts the jobs that follow.
    pub fn exchange(&mut self, mut wait: Duration, programs: &mut Programs) -> io::Result<()> {
        if !wait.is_zero() {
            self.start_jobs();
        }
        while let Some(done) = self.pool.result(std::mem::take(&mut wait)) {
            match done {
                Done::Reply(reply) => self.send(Event::Reply(reply), programs),
                Done::Written(output, result) => {
                    self.output = Some(output);
                    result?;
                }
            }
        }
        self.send(Event::Tick(monotonic_now()), programs);
        self.start_jobs();
        Ok(())
    }

    /// Call it when all is written, just before [`Event::NewWindow`]. Returns the old output.
    pub fn replace_output(&mut self, next: Output) -> Output {
        self.output.replace(next).expect("no write is going on")
    }

    pub fn take_closed_window(&mut self, output: Output) -> UnnamedWindow {
        UnnamedWindow::new(*self.closed_window.take().expect("a new window closes the last"), output)
    }

    /// Call it when all is written.
    pub fn finish(self) -> UnnamedWindow {
        self.workers.stop();
        let window = self.core.finish().expect("a session has a window");
        UnnamedWindow::new(window, self.output.expect("no write is going on"))
    }

    fn start_jobs(&mut self) {
        if let Some(mut output) = self.output.take_if(|_| !self.unwritten.is_empty()) {
            let bytes = std::mem::take(&mut self.unwritten);
            self.pool.add(move || {
                let result = output.write_all(&bytes).and_then(|()| output.flush());
                Some(Done::Written(output, result))
            });
        }
        self.has_waiting_jobs = self.pool.wake();
    }

    fn submit(&self, request: Request) {
        let (workers, is_long) = (self.workers.clone(), matches!(request, Request::LoadTable(_)));
        let job = move || workers.serve(request).map(Done::Reply);
        if is_long { self.pool.add_with_thread(job) } else { self.pool.add(job) }
    }

    /// One call of a BPF program, which takes microseconds and never sleeps.
    fn kernel_frame(&mut self, address: Address) -> KernelFrame {
        let Some(symbol) = self.kernel_symbols.resolve(address) else {
            let module = Arc::new(bare_module(ModuleKind::Kernel, "[kernel]"));
            return KernelFrame { module, function: Box::default(), offset: 0, is_built_in: false };
        };
        let (module, function) = (symbol.module.clone(), symbol.name.into());
        KernelFrame { module, function, offset: symbol.offset, is_built_in: symbol.is_built_in }
    }

    /// Another module may have taken the place of one.
    pub fn forget_kernel_modules(&mut self) {
        self.kernel_symbols.forget_modules();
    }

    pub fn hides_kernel_names(&self) -> bool {
        self.kernel_symbols.is_restricted()
    }
}
