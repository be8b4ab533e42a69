use spent_recording::{Gap, Header, ThreadTotals, WokenBy};

use super::*;
use crate::profile::fixture::{Fixture, MS, header};
use crate::profile::{State, Tid};

/// Thread `n` has the birth `n`. Each lives until 100 ms, from the time that is given.
fn timeline(starts: &[u64], gaps: &[([u64; 3], Gap)]) -> Schedule {
    let mut fixture = Fixture::new(&Header { timeline: true, ..header() });
    for (birth, start) in (1..).zip(starts) {
        let thread = fixture.switch_to_born("app", 1, birth as u32, &format!("thread {birth}"), birth).0;
        fixture.totals.threads.push(ThreadTotals { thread, wall_ns: (100 - start) * MS, birth, ..Default::default() });
    }
    gaps.iter().for_each(|&(times, gap)| _ = fixture.gap(times, gap));
    fixture.now = 100 * MS;
    Schedule::read(&fixture.recordings(), &Select::default()).unwrap()
}

fn woken(thread: u64, woken_by: WokenBy, waker: u64) -> Gap {
    Gap { thread, woken_by, waker, ..Gap::default() }
}

fn path(schedule: &Schedule) -> Path<'_> {
    Path::of(schedule, schedule.choose(&ThreadChoice::Id(Tid(1)), "").unwrap().0)
}

/// Who had the time, in which state, and for how many milliseconds.
fn culprits(path: &Path) -> Vec<(u32, State, u64)> {
    let culprit = |Culprit { node, ns }| {
        let node = &path.nodes[node];
        let thread = path.schedule.lanes[node.lanes[0].0].thread.unwrap();
        (path.schedule.selection.profile[thread].tid().0, node.step.activity.state, (ns + MS / 2) / MS)
    };
    path.culprits(true).into_iter().map(culprit).collect()
}

fn missed(path: &Path) -> Vec<(Ending, u64)> {
    path.not_followed(true).into_iter().map(|(ending, ns)| (ending, (ns + MS / 2) / MS)).collect()
}

#[test]
fn a_wait_goes_to_what_its_waker_did_meanwhile() {
    let gaps = [([10, 90, 92], woken(1, WokenBy::Task, 2)), ([0, 60, 65], woken(2, WokenBy::Timer, 0))];
    let schedule = timeline(&[0, 0, 0], &gaps);
    let (path, [running, runnable, blocked]) = (path(&schedule), [State::Running, State::Runnable, State::Blocked]);
    assert_eq!(
        culprits(&path),
        [(2, blocked, 50), (2, running, 25), (1, running, 18), (2, runnable, 5), (1, runnable, 2)]
    );
    assert_eq!((path.wall_ns(), missed(&path)), (100 * MS, vec![]));
}

#[test]
fn before_a_wakers_birth_the_path_is_its_parents() {
    let gaps = [([0, 100, 100], woken(1, WokenBy::Task, 3)), ([70, 70, 71], woken(3, WokenBy::Fork, 2))];
    let schedule = timeline(&[0, 0, 70], &gaps);
    assert_eq!(culprits(&path(&schedule))[..2], [(2, State::Running, 70), (3, State::Running, 29)]);
}

#[test]
fn an_unrecorded_waker_and_lost_records_break_the_path_and_are_counted() {
    let after_loss = Gap { follows_loss: true, ..woken(2, WokenBy::Unknown, 0) };
    let gaps = [
        ([0, 20, 20], woken(1, WokenBy::Task, 99)),
        ([30, 100, 100], woken(1, WokenBy::Task, 2)),
        ([80, 80, 81], after_loss),
    ];
    let schedule = timeline(&[0, 0], &gaps);
    let path = path(&schedule);
    assert_eq!((path.wall_ns(), missed(&path)), (100 * MS, vec![(Ending::Lost, 50), (Ending::Outside, 20)]));
    assert!(culprits(&path).contains(&(2, State::Running, 19)));
}

#[test]
fn any_timeline_gives_a_path_that_covers_the_wall_time_once() {
    let mut random = fastrand::Rng::with_seed(16);
    for _ in 0..200 {
        let gaps = Vec::from_iter((0..random.usize(..40)).map(|_| {
            let mut times = [(); 3].map(|()| random.u64(..=100));
            times.sort_unstable();
            let gap = woken(random.u64(1..5), WokenBy::try_from(random.i32(0..7)).unwrap(), random.u64(0..6));
            (times, Gap { follows_loss: random.u8(..10) == 0, ..gap })
        }));
        let schedule = timeline(&[0; 4], &gaps);
        let path = path(&schedule);
        let mut pieces = path.pieces.concat();
        pieces.sort_by_key(|piece| piece.start);
        assert!(pieces.windows(2).all(|pair| pair[0].end == pair[1].start));
        assert_eq!(pieces.iter().map(|piece| piece.end - piece.start).sum::<u64>(), path.wall_ns());
        assert_eq!(path.nodes.iter().map(|node| node.own_ns).sum::<u64>(), path.wall_ns());
    }
}
