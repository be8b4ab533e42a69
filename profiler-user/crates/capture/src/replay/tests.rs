use std::collections::BTreeMap;
use std::sync::Arc;

use spent_ebpf::records::{Unfinished, UserFrame};
use spent_recording::{Address, LossKind, MonotonicTime};
use spent_sys::side_band::Record as SideBand;

use super::stream::{Item, Stream};
use super::{ARRIVALS, MAX_KERNEL_FRAMES, Replay, replay};
use crate::core::{Event, SideBandRecord};
use crate::record::{Ending, KernelWalk, Record, StackMemory, ThreadLife};

const SECOND: u64 = 1_000_000_000;

// The stacks and their counts are those of stream/workload.c.
const BEFORE_FORK: (&str, usize) = ("first: _start main before_fork fault touch", 2);
const IN_CHILD: (&str, usize) = ("first: _start main in_child fault touch", 3);
const AFTER_EXEC: (&str, usize) = ("second: _start main after_exec fault touch", 4);
const WITHOUT_CFI: (&str, usize) = ("second: [NoUnwindData] without_cfi fault touch", 1);
const WITH_BAD_CFI: (&str, usize) = ("second: [BadUnwindData] with_bad_cfi fault touch", 1);
const PLUGIN_A: (&str, usize) = ("first: _start main run_plugin plugin_a fault touch", 5);
const PLUGIN_B: (&str, usize) = ("first: _start main run_plugin plugin_b fault touch", 6);
const ALL: [(&str, usize); 7] = [BEFORE_FORK, IN_CHILD, AFTER_EXEC, WITHOUT_CFI, WITH_BAD_CFI, PLUGIN_A, PLUGIN_B];

fn counts(stacks: &[(&str, usize)]) -> BTreeMap<String, usize> {
    stacks.iter().map(|&(stack, count)| (stack.to_owned(), count)).collect()
}

/// The workload's stacks, with some of one stack's samples moved to another.
fn all_but(from: (&str, usize), to: &str, moved: usize) -> BTreeMap<String, usize> {
    let mut stacks = counts(&ALL);
    stacks.insert(from.0.to_owned(), from.1 - moved);
    stacks.insert(to.to_owned(), moved);
    stacks.retain(|_, count| *count > 0);
    stacks
}

fn walk_of(sample: &mut Record) -> &mut KernelWalk {
    Arc::make_mut(sample.user_walk.as_mut().unwrap())
}

/// Replays the stream with a change to its first sample, which must then have this stack and affect no other.
#[track_caller]
fn assert_first_sample_becomes(stack: &str, change: impl FnOnce(&mut Record)) {
    let mut stream = Stream::load();
    change(stream.sample_after(0));
    assert_eq!(replay(stream).stacks(), all_but(BEFORE_FORK, stack, 1));
}

fn change_copy(sample: &mut Record, change: impl FnOnce(&mut Unfinished, &mut StackMemory)) {
    let (start, memory) = walk_of(sample).rest.as_mut().unwrap();
    change(start, memory);
}

/// Makes it a walk that the kernel ended by itself, after the leaf.
fn end_in_kernel(sample: &mut Record, ending: Ending) {
    let walk = walk_of(sample);
    let (start, _) = walk.rest.take().unwrap();
    (walk.frames, walk.ending) = (vec![UserFrame(start.cursor.pc)], ending);
}

#[test]
fn every_sample_has_the_code_of_its_own_time_through_fork_exec_and_dlclose() {
    assert_eq!(replay(Stream::load()).stacks(), counts(&ALL));
}

#[test]
fn a_fork_and_an_exec_each_start_a_process_and_the_thread_stays_the_same() {
    let stream = Stream::load();
    let (parent, child) = (stream.parent.0, stream.child.0);
    let definitions = replay(stream).definitions;
    let processes = definitions.processes.iter().map(|it| (it.pid, it.generation, &*it.command, it.argv.join(" ")));
    let expected = [(parent, 0, "first", "./first"), (child, 0, "first", "./first"), (child, 1, "second", "second")];
    assert_eq!(
        Vec::from_iter(processes),
        expected.map(|(pid, generation, name, argv)| (pid, generation, name, argv.into()))
    );
    assert_eq!(definitions.processes[2].parent_pid, parent);
    assert_eq!(definitions.exits.len(), 3);
    let [of_parent, before_exec, after_exec] = &definitions.threads[..] else { panic!("{:?}", definitions.threads) };
    assert_eq!(before_exec.birth, after_exec.birth);
    assert_ne!(before_exec.birth, of_parent.birth);
}

#[test]
fn the_kernel_gets_mappings_and_keeps_none_of_a_process_that_has_ended() {
    let mut replay = Replay::new(Stream::load());
    replay.play();
    assert!(replay.ever_published);
    assert!(replay.published.is_empty());
}

#[test]
fn the_order_in_which_cpus_are_drained_changes_nothing() {
    let in_order = replay(Stream::load());
    for seed in 0..20 {
        let mut stream = Stream::load();
        fastrand::Rng::with_seed(seed).shuffle(&mut stream.items);
        let shuffled = replay(stream);
        assert_eq!(shuffled.stacks(), in_order.stacks(), "seed {seed}");
        assert_eq!(shuffled.bytes, in_order.bytes, "seed {seed}");
    }
}

#[test]
fn a_record_waits_until_the_other_cpus_have_caught_up() {
    let mut stream = Stream::load();
    let mapping = stream.items.remove(stream.mapping_of("plugin_b"));
    let mut replay = Replay::new(stream);
    replay.stream.items.clone().into_iter().for_each(|item| replay.send(item.into_event()));
    replay.send(Event::CaughtUp(mapping.time() - 1));
    replay.send(mapping.into_event());
    replay.send(Event::CaughtUp(replay.stream.end()));
    assert_eq!(replay.finish().stacks(), counts(&ALL));
}

/// The parent forks again, and the new child has the PID of the old one. It ends with no exec.
fn reuse_the_childs_pid(stream: &mut Stream) {
    let of_child = Vec::from_iter(stream.items.iter().filter(|item| item.pid() == Some(stream.child)).cloned());
    let is_before_exec = |item: &&Item| !matches!(item.side_band(), Some(SideBand::Executed { .. }));
    let mut again = Vec::from_iter(of_child.iter().take_while(is_before_exec).chain(of_child.last()).cloned());
    let parents_exit = stream.items.pop().unwrap();
    again.push(parents_exit);
    let start = stream.end();
    for (index, item) in again.iter_mut().enumerate() {
        item.set_time(start + index as u64);
        if let Item::Program(record) = item {
            record.task.life = ThreadLife(record.task.life.0 + 1);
        }
    }
    stream.items.extend(again);
}

fn with_a_second_child() -> BTreeMap<String, usize> {
    counts(&[&ALL[..], &[(IN_CHILD.0, 2 * IN_CHILD.1)]].concat())
}

#[test]
fn a_reused_pid_is_a_new_process_with_its_own_code() {
    let mut stream = Stream::load();
    reuse_the_childs_pid(&mut stream);
    let child = stream.child.0;
    let recording = replay(stream);
    assert_eq!(recording.stacks(), with_a_second_child());
    let lives = recording.definitions.processes.iter().filter(|process| process.pid == child);
    assert_eq!(
        Vec::from_iter(lives.map(|it| (&*it.command, it.generation))),
        [("first", 0), ("second", 1), ("first", 0)]
    );
}

#[test]
fn a_reused_pid_has_its_own_code_even_if_the_old_ones_exit_was_lost() {
    let mut stream = Stream::load();
    let child = stream.child;
    let exit = stream.items.iter().rposition(|item| item.pid() == Some(child)).unwrap();
    reuse_the_childs_pid(&mut stream);
    stream.items.remove(exit);
    assert_eq!(replay(stream).stacks(), with_a_second_child());
}

#[test]
fn a_lost_mapping_is_counted_and_its_samples_are_truncated() {
    let mut stream = Stream::load();
    let index = stream.mapping_of("plugin_a");
    let time = stream.items[index].time();
    stream.items[index] = Item::SideBand(SideBandRecord { time, record: SideBand::Lost(1), is_followed: false });
    let recording = replay(stream);
    assert_eq!(recording.stacks(), all_but(PLUGIN_A, "first: [UnknownMapping] ?", PLUGIN_A.1));
    assert_eq!(recording.lost(LossKind::ProcessEvents), 1);
}

#[test]
fn a_file_that_is_gone_truncates_its_stacks() {
    let stream = Stream::load();
    std::fs::remove_file(stream.folder.path().join("plugin_b")).unwrap();
    assert_eq!(replay(stream).stacks(), all_but(PLUGIN_B, "first: [UnreadableFile] ?", PLUGIN_B.1));
}

#[test]
fn a_file_that_took_the_place_of_a_mapped_one_lends_it_no_names() {
    let stream = Stream::load();
    let path = |name| stream.folder.path().join(name);
    std::fs::copy(path("first"), path("new")).unwrap();
    std::fs::rename(path("new"), path("plugin_b")).unwrap();
    assert_eq!(replay(stream).stacks(), all_but(PLUGIN_B, "first: [UnreadableFile] ?", PLUGIN_B.1));
}

#[test]
fn a_walk_that_the_kernel_made_with_a_replaced_mapping_is_truncated_there() {
    let mut stream = Stream::load();
    let sample = stream.sample_after(stream.mapping_of("plugin_b"));
    end_in_kernel(sample, Ending::Complete);
    let leaf = walk_of(sample).frames[0];
    walk_of(sample).frames.push(leaf);
    assert_eq!(replay(stream).stacks(), all_but(PLUGIN_B, "first: [ReplacedMapping] touch", 1));
}

#[test]
fn a_stack_past_the_limit_keeps_its_innermost_frames() {
    let mut replay = Replay::with_max_frames(Stream::load(), 5);
    replay.play();
    let mut expected = counts(&[BEFORE_FORK, IN_CHILD, AFTER_EXEC, WITHOUT_CFI, WITH_BAD_CFI]);
    for (stack, count) in [PLUGIN_A, PLUGIN_B] {
        expected.insert(stack.replace("_start", "[TooDeep]"), count);
    }
    assert_eq!(replay.finish().stacks(), expected);
}

#[test]
fn a_stack_that_outgrows_its_copy_is_truncated() {
    assert_first_sample_becomes("first: [CopyLimit] fault touch", |sample| {
        change_copy(sample, |start, memory| {
            let StackMemory::Copy(words) = memory else { panic!() };
            words.truncate((start.cursor.sp - start.copy_start) as usize / 8 + 1);
            start.capped = 1;
        });
    });
}

#[test]
fn a_stack_that_was_swapped_out_is_truncated() {
    assert_first_sample_becomes("first: [UnreadableStack] touch", |sample| {
        change_copy(sample, |start, _| start.missing_pages = u32::MAX);
    });
}

#[test]
fn a_thread_that_woke_while_it_was_read_keeps_only_its_leaf() {
    assert_first_sample_becomes("first: [ThreadMoved] touch", |sample| {
        change_copy(sample, |_, memory| *memory = StackMemory::Live { ledger_key: 1, arrivals: ARRIVALS - 1 });
    });
}

#[test]
fn a_32_bit_stack_is_truncated() {
    assert_first_sample_becomes("first: [Compat] touch", |sample| end_in_kernel(sample, Ending::Compat));
}

#[test]
fn an_nmi_that_can_read_no_user_memory_keeps_only_its_leaf() {
    assert_first_sample_becomes("first: [UnreadableStack] touch", |sample| {
        change_copy(sample, |start, memory| (start.missing_pages, *memory) = (1, StackMemory::Copy(Vec::new())));
    });
}

#[test]
fn an_nmi_in_the_kernels_entry_code_gets_no_user_frames() {
    assert_first_sample_becomes("first: [KernelEntry] kernel", |sample| {
        end_in_kernel(sample, Ending::EnteringKernel);
        walk_of(sample).frames.clear();
        sample.kernel_frames = vec![Address(0xffff_ffff_8100_0000)];
    });
}

#[test]
fn a_kvm_guests_time_has_a_frame_of_its_own() {
    let stack = "first: _start main before_fork fault touch [KVM guest]";
    assert_first_sample_becomes(stack, |sample| sample.is_in_guest = true);
}

#[test]
fn a_kernel_stack_that_fills_its_section_is_truncated() {
    let stack = |cause, depth| format!("first: {cause}_start main before_fork fault touch{}", " kernel".repeat(depth));
    for (cause, depth) in [("", MAX_KERNEL_FRAMES - 1), ("[KernelTooDeep] ", MAX_KERNEL_FRAMES)] {
        assert_first_sample_becomes(&stack(cause, depth), |sample| {
            sample.kernel_frames = vec![Address(0xffff_ffff_8100_0000); depth];
        });
    }
}

fn with_stalled_child(stream: Stream) -> Replay {
    let mut replay = Replay::new(stream);
    replay.stalled = Some(replay.stream.child);
    replay.play();
    replay
}

fn pass_time(replay: &mut Replay, seconds: u64) {
    (0..=seconds).for_each(|second| replay.send(Event::Tick(MonotonicTime(second * SECOND))));
}

#[test]
fn a_stalled_worker_holds_up_only_its_own_process_and_costs_no_stack() {
    let mut replay = with_stalled_child(Stream::load());
    pass_time(&mut replay, 2);
    let parent = replay.stream.parent;
    assert!(!replay.core.has_live(|pid, _| pid == parent), "the parent's queue has come to its exit");
    replay.release();
    assert_eq!(replay.finish().stacks(), counts(&ALL));
}

#[test]
fn a_worker_that_never_answers_costs_only_its_own_process_its_stacks() {
    let mut replay = with_stalled_child(Stream::load());
    pass_time(&mut replay, 21);
    let dropped = [("first: [Backlog]", IN_CHILD.1), ("second: [Backlog]", AFTER_EXEC.1 + 2)];
    assert_eq!(replay.finish().stacks(), counts(&[&[BEFORE_FORK, PLUGIN_A, PLUGIN_B][..], &dropped].concat()));
}

#[test]
fn the_time_that_the_whole_profiler_was_stopped_is_not_held_against_a_worker() {
    let mut replay = with_stalled_child(Stream::load());
    [0, 3600].into_iter().for_each(|second| replay.send(Event::Tick(MonotonicTime(second * SECOND))));
    replay.release();
    assert_eq!(replay.finish().stacks(), counts(&ALL));
}

#[test]
fn a_queue_that_overflows_keeps_its_samples_and_counts_their_stacks_as_truncated() {
    const EXTRA: usize = 1000;
    let mut stream = Stream::load();
    let fork = stream.items.iter().position(|item| item.pid() == Some(stream.child)).unwrap();
    let mut sample = stream.sample_after(fork).clone();
    change_copy(&mut sample, |_, memory| {
        let StackMemory::Copy(words) = memory else { panic!() };
        words.resize(64 << 10 >> 3, 0);
    });
    stream.items.extend(vec![Item::Program(sample); EXTRA]);
    let mut replay = with_stalled_child(stream);
    replay.release();
    let stacks = replay.finish().stacks();
    // A queue holds 32 MiB, which is a little under 512 of these.
    assert!((500..512).contains(&stacks[IN_CHILD.0]), "{stacks:?}");
    assert_eq!(stacks[IN_CHILD.0] + stacks["first: [Backlog]"], IN_CHILD.1 + EXTRA);
    assert_eq!([stacks[PLUGIN_A.0], stacks[PLUGIN_B.0]], [PLUGIN_A.1, PLUGIN_B.1]);
}
