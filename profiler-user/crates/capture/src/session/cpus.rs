//! Each online CPU's events and rings, and its exact times.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use rustix::event::epoll;
use spent_ebpf::config::{Config, Counters};
use spent_recording::{CpuTotals, MonotonicTime};
use spent_sys::perf::Sampler;
use spent_sys::procfs::{self, CpuTimes};
use spent_sys::side_band::{self, SideBand};

use crate::Settings;
use crate::bpf::{Control, Overflow, Programs, Record, Ring};

struct Events {
    side_band: SideBand,
    /// For a hardware event; see [`Events::end_idle_throttle`].
    throttles: Option<SideBand>,
    /// None where `-C` takes no samples. All count the same event.
    samplers: Vec<Sampler>,
    counted: u64,
}

#[derive(Default)]
struct Cpu {
    rings: Vec<Ring>,
    events: Option<Events>,
    /// As they were when the totals were last taken.
    counters: Counters,
}

pub struct Cpus {
    cpus: BTreeMap<u32, Cpu>,
    overflow: Overflow,
    /// Readable when a ring wants to be drained.
    wake_ups: OwnedFd,
    config: Config,
    /// When /proc/stat was last read, if the recording has been active since.
    times: Option<BTreeMap<u32, CpuTimes>>,
    totals: Vec<CpuTotals>,
    /// The CPUs on which the event has had no hardware counter in this window, and whether it says so yet.
    without_counter: BTreeMap<u32, bool>,
}

impl Cpus {
    pub fn new(config: Config, overflow: Overflow) -> Result<Self> {
        let wake_ups = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        Ok(Self {
            cpus: BTreeMap::new(),
            overflow,
            wake_ups,
            config,
            times: None,
            totals: Vec::new(),
            without_counter: BTreeMap::new(),
        })
    }

    pub fn wake_ups(&self) -> BorrowedFd<'_> {
        self.wake_ups.as_fd()
    }

    fn watch(wake_ups: &OwnedFd, source: impl AsFd) -> Result<()> {
        Ok(epoll::add(wake_ups, source, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?)
    }

    /// Opens events on each online CPU that has none. Returns whether there was any.
    pub fn open_online(&mut self, settings: &Settings, programs: &Programs) -> Result<bool> {
        let online: Vec<u32> = procfs::cpu_times()?.into_keys().collect();
        let (directory, Config { cpus, ring_bytes, nmi_ring_bytes, .. }) = (programs.rings(), self.config);
        let new_rings: Vec<_> = std::thread::scope(|scope| {
            let new = online.iter().filter(|cpu| !self.cpus.contains_key(cpu));
            let wanted = new.flat_map(|&cpu| [(cpu, cpu, ring_bytes), (cpu, cpus + cpu, nmi_ring_bytes)]);
            let install = |(cpu, index, bytes)| (cpu, scope.spawn(move || Ring::install(directory, index, bytes)));
            let threads = Vec::from_iter(wanted.filter(|&(.., bytes)| bytes != 0).map(install));
            threads.into_iter().map(|(cpu, thread)| (cpu, thread.join().expect("it does not panic"))).collect()
        });
        for (number, ring) in new_rings {
            let ring = ring?;
            Self::watch(&self.wake_ups, &ring)?;
            self.cpus.entry(number).or_default().rings.push(ring);
        }

        let mut opened = false;
        for (&number, cpu) in self.cpus.iter_mut().filter(|(number, _)| online.contains(number)) {
            if cpu.events.as_mut().is_some_and(|events| events.side_band.is_alive()) {
                continue;
            }
            match Events::open(number, ring_bytes.max(nmi_ring_bytes), settings, programs) {
                Ok(events) => {
                    Self::watch(&self.wake_ups, &events.side_band)?;
                    events.throttles.iter().try_for_each(|throttles| Self::watch(&self.wake_ups, throttles))?;
                    events.set_enabled(self.times.is_some())?;
                    cpu.events = Some(events);
                    opened = true;
                }
                Err(_) if !procfs::cpu_times()?.contains_key(&number) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(opened)
    }

    /// Takes a ringful at most from each. Returns the time up to which all was taken.
    pub fn drain_rings(&mut self, mut visit: impl FnMut(Record)) -> MonotonicTime {
        self.overflow.drain(&mut visit);
        let left_after =
            self.cpus.values_mut().flat_map(|cpu| &mut cpu.rings).filter_map(|ring| ring.drain(&mut visit)).min();
        left_after.map_or(MonotonicTime::MAX, MonotonicTime)
    }

    pub fn drain_side_bands(&mut self, control: &Control, mut visit: impl FnMut(MonotonicTime, side_band::Record)) {
        for (&number, cpu) in &mut self.cpus {
            let Some(events) = &mut cpu.events else { continue };
            let mut throttles = Vec::new();
            events.throttles.iter_mut().for_each(|ring| ring.drain(|bytes| throttles.extend(side_band::parse(bytes))));
            if !throttles.is_empty() && self.times.is_some() && control.last_sample_was_idle(number) {
                events.end_idle_throttle();
                throttles.pop();
            }
            throttles.into_iter().for_each(|(time, record)| visit(time, record));
            events
                .side_band
                .drain(|bytes| side_band::parse(bytes).into_iter().for_each(|(time, record)| visit(time, record)));
        }
    }

    pub fn set_active(&mut self, active: bool) -> Result<()> {
        for events in self.cpus.values().filter_map(|cpu| cpu.events.as_ref()) {
            events.set_enabled(active)?;
        }
        self.add_times(active)
    }

    fn add_times(&mut self, stays_active: bool) -> Result<()> {
        let now = procfs::cpu_times()?;
        for (&cpu, before) in self.times.iter().flatten() {
            let Some(now) = now.get(&cpu) else { continue };
            self.totals.push(CpuTotals {
                cpu,
                busy_ns: now.busy_ns.saturating_sub(before.busy_ns),
                idle_ns: now.idle_ns.saturating_sub(before.idle_ns),
                steal_ns: now.steal_ns.saturating_sub(before.steal_ns),
                ..CpuTotals::default()
            });
        }
        self.times = stays_active.then_some(now);
        Ok(())
    }

    /// The totals since the last call, for the CPUs that are sampled.
    pub fn take_totals(&mut self, settings: &Settings, programs: &Programs) -> Result<Vec<CpuTotals>> {
        self.add_times(self.times.is_some())?;
        let counters = programs.control.counters();
        for (&number, cpu) in &mut self.cpus {
            let Some(Events { samplers, counted, .. }) = &mut cpu.events else { continue };
            let Some(sampler) = samplers.first() else { continue };
            let Some(count) = sampler.count()? else {
                self.without_counter.entry(number).or_insert(false);
                // Turning it on again tries once more for a counter.
                sampler.set_enabled(self.times.is_some())?;
                continue;
            };
            let now = counters[number as usize];
            let before = std::mem::replace(&mut cpu.counters, now);
            self.totals.push(CpuTotals {
                cpu: number,
                event_count: count.saturating_sub(std::mem::replace(counted, count)),
                event_seen: now.periods_seen - before.periods_seen,
                timed_cycles: now.timed_cycles - before.timed_cycles,
                busy_cycles: now.busy_cycles - before.busy_cycles,
                timed_ns: now.timed_ns - before.timed_ns,
                ..CpuTotals::default()
            });
        }
        self.totals.retain(|totals| settings.target.has_cpu(totals.cpu));
        Ok(std::mem::take(&mut self.totals))
    }

    pub fn start_window(&mut self) {
        self.without_counter.clear();
    }

    /// For the CPUs that this window has yet to warn of.
    pub fn take_warning(&mut self) -> Option<String> {
        let new = self
            .without_counter
            .iter_mut()
            .filter_map(|(cpu, is_told)| (!std::mem::replace(is_told, true)).then_some(cpu));
        let cpus = Vec::from_iter(new.map(u32::to_string)).join(",");
        (!cpus.is_empty()).then(|| {
            format!("CPU {cpus} lacks samples, as other programs held its hardware counters: record with -e cpu-clock")
        })
    }
}

impl Events {
    fn open(cpu: u32, ring_bytes: u32, settings: &Settings, programs: &Programs) -> Result<Self> {
        let failed = |what: &str| format!("cannot open {what} on CPU {cpu}; run `spent doctor`");
        // Also where `-C` takes no samples: a process may map its files on any CPU.
        let side_band =
            SideBand::open(cpu, (ring_bytes as usize / 2).min(512 << 10)).with_context(|| failed("perf's records"))?;
        if !settings.target.has_cpu(cpu) {
            programs.control.exclude_cpu(cpu);
        }
        let throttles = settings.event.is_hardware().then(|| SideBand::for_throttles(cpu));
        let throttles = throttles.transpose().with_context(|| failed("perf's records"))?;
        let mut samplers = Vec::new();
        if let Some(attr) = settings.event.attr_for(cpu).filter(|_| settings.target.has_cpu(cpu)) {
            for rate in settings.draw_rates(cpu) {
                let sampler = Sampler::open(
                    attr,
                    rate,
                    cpu,
                    programs.sampler(),
                    throttles.as_ref().unwrap_or(&side_band).as_fd(),
                );
                samplers.push(sampler.with_context(|| failed(&settings.event.name))?);
            }
        }
        Ok(Self { samplers, side_band, throttles, counted: 0 })
    }

    /// The kernel limits the samples between two ticks, and an idle CPU has no tick. So one that counts while it is
    /// idle gets throttled, and the next task would have no samples until its first tick. A restart ends that.
    fn end_idle_throttle(&self) {
        if let Err(error) = self.set_enabled(false).and_then(|()| self.set_enabled(true)) {
            log::debug!("cannot restart a throttled event: {error}");
        }
    }

    fn set_enabled(&self, enabled: bool) -> Result<()> {
        Ok(self.samplers.iter().try_for_each(|sampler| sampler.set_enabled(enabled))?)
    }
}
