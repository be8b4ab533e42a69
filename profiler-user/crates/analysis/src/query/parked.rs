//! Why a goroutine is parked, and whether it only waits for work. Its stack tells both, in every version of Go.

use super::roles::has_word;
use crate::profile::{FrameKind, Profile, Reason, StackId, Word, go};

/// Parts of the names of the functions that park. The innermost match decides.
const REASONS: &[(&str, Reason)] = &[
    ("sync.(*Mutex).", Reason::Mutex),
    ("sync.(*RWMutex).", Reason::Mutex),
    ("poll.(*fdMutex).", Reason::Mutex),
    ("sync.(*WaitGroup).", Reason::WaitGroup),
    ("sync.(*Cond).", Reason::Condition),
    ("runtime.chanrecv", Reason::Channel),
    ("runtime.chansend", Reason::Channel),
    ("runtime.selectgo", Reason::Select),
    ("runtime.block", Reason::Select),
    ("net.(*netFD).", Reason::Network),
    ("os.(*File).", Reason::Pipe),
    ("time.Sleep", Reason::Sleep),
    ("runtime.gc", Reason::Collector),
    ("runtime.GC", Reason::Collector),
];

/// Parts of the names of functions in which a goroutine has nothing to do. They count below any [`JOBS`].
const WAITS_FOR_WORK: &[(&str, &str)] = &[
    ("net.(*netFD).accept", "accept"),
    ("istener.Accept", "accept"),
    ("istener).Accept", "accept"),
    ("net/http.(*conn).serve", "HTTP connection"),
    ("net/http.(*connReader).backgroundRead", "HTTP connection"),
    ("net/http.(*persistConn).readLoop", "HTTP connection"),
    ("net/http.(*persistConn).writeLoop", "HTTP connection"),
    ("erverConn).serve", "HTTP connection"),
    ("erverConn).readFrames", "HTTP connection"),
    ("lientConn).readLoop", "HTTP connection"),
    ("transport.(*http2Server).", "gRPC connection"),
    ("transport.(*http2Client).reader", "gRPC connection"),
    ("transport.(*loopyWriter).", "gRPC connection"),
    ("database/sql.(*DB).connection", "database pool"),
    ("runtime.block", "select"),
    ("runtime.coroswitch", "iterator"),
];

/// The same for functions under which a goroutine serves a request, or makes one.
const JOBS: &[&str] = &[
    ".ServeHTTP",
    "net/http.(*Client).",
    "net/http.(*Transport).",
    "net.(*netFD).connect",
    "database/sql.(*DB).conn",
    "database/sql.withLock",
    "grpc.(*Server).processUnaryRPC",
    "grpc.(*ClientConn).Invoke",
];

/// Words in the names of functions that loop over a goroutine's work, or fetch it.
const LOOP_WORDS: &[&str] = &[
    "loop",
    "run",
    "serve",
    "worker",
    "start",
    "main",
    "watch",
    "watcher",
    "listen",
    "monitor",
    "until",
    "next",
    "pop",
    "take",
    "dequeue",
    "keepalive",
    "periodic",
    "periodically",
    "background",
    "daemon",
    "janitor",
    "ticker",
];

/// `names` start at the leaf.
fn idle_label(names: &[&str], reason: Reason) -> Option<&'static str> {
    let has = |part: &str| names.iter().any(|name| name.contains(part));
    if names.iter().all(|name| name.starts_with("runtime.")) {
        return Some("Go's runtime");
    }
    let is_handing_over = has("runtime.chansend") || has("(*FD).Write");
    if matches!(reason, Reason::Mutex | Reason::Collector) || is_handing_over {
        return None;
    }
    for name in names {
        if let Some((_, label)) = WAITS_FOR_WORK.iter().find(|(part, _)| name.contains(part)) {
            return Some(label);
        } else if JOBS.iter().any(|part| name.contains(part)) {
            return None;
        }
    }
    // A goroutine waits for work near its top, and for a part of that work further down.
    let mut own = Vec::from_iter(names.iter().filter(|name| !go::is_standard(name) && !go::is_method_value(name)));
    while own.len() > 1 && own.pop_if(|outermost| go::is_anonymous(outermost)).is_some() {}
    let is_loop = own.len() <= 1 || has_word(go::enclosing(own[0]).rsplit(").").next()?, LOOP_WORDS);
    is_loop.then(|| reason.word())
}

/// The reason, and what to call the wait if it is idle.
pub fn classify(profile: &Profile, stack: StackId, is_ready: bool) -> (Reason, Option<&'static str>) {
    if is_ready {
        return (Reason::Scheduler, None);
    }
    let frames = profile.walk(stack).map(|frame| &profile[frame]).filter(|frame| frame.kind != FrameKind::Marker);
    let names = Vec::from_iter(frames.map(|frame| profile.name(frame)));
    let mut standard = names.iter().take_while(|name| go::is_standard(name));
    let found = standard.find_map(|name| REASONS.iter().find(|(part, _)| name.contains(part)));
    let reason = found.map_or(Reason::Other, |&(_, reason)| reason);
    (reason, profile.truncation(stack).is_none().then(|| idle_label(&names, reason)).flatten())
}

#[cfg(test)]
mod tests {
    use crate::profile::fixture::{Fixture, MS, header};
    use crate::profile::{State, Word};
    use crate::query::{self, Quality, Select, Split, States};

    fn fixture() -> Fixture {
        let mut fixture = Fixture::new(&header());
        fixture.program = "/bin/go";
        fixture
    }

    #[test]
    fn the_same_wait_is_idle_at_the_top_of_a_goroutine_and_not_in_a_job() {
        const READ: &str = "net.(*netFD).Read runtime.netpollblock";
        for (stack, expected) in [
            ("runtime.gcBgMarkWorker".to_owned(), ("gc", true)),
            ("main.get runtime.mallocgc runtime.gcParkAssist".to_owned(), ("gc", false)),
            ("main.main.gowrap1 main.consume runtime.chanrecv2".to_owned(), ("channel", true)),
            ("main.main.gowrap1 main.consume runtime.chansend1".to_owned(), ("channel", false)),
            ("main.consume main.askBackend runtime.chanrecv1".to_owned(), ("channel", false)),
            ("main.consume sync.(*Mutex).Lock".to_owned(), ("mutex", false)),
            ("main.consume sync.(*Cond).Wait sync.(*Mutex).Lock".to_owned(), ("mutex", false)),
            ("main.setUp main.(*Pool).runLoop runtime.selectgo".to_owned(), ("select", true)),
            (format!("net/http.(*conn).serve {READ}"), ("network", true)),
            (format!("net/http.(*conn).serve net/http.HandlerFunc.ServeHTTP main.get {READ}"), ("network", false)),
            ("net/http.HandlerFunc.ServeHTTP main.get time.Sleep".to_owned(), ("sleep", false)),
            ("main.attach.func1 main.(*S).purge-fm main.(*S).purge runtime.selectgo".to_owned(), ("select", true)),
            (
                "net/http.(*Server).Serve main.open main.muxListener.Accept runtime.selectgo".to_owned(),
                ("select", true),
            ),
            ("main.flushHourly time.Sleep".to_owned(), ("sleep", true)),
        ] {
            let (mut fixture, whole) = (fixture(), format!("runtime.goexit {stack} runtime.gopark"));
            fixture.look(&[(&Vec::from_iter(whole.split(' ')), 1)], 20);
            let select = Select { states: States::Parked, ..Select::default() };
            let selection = query::run(&fixture.recordings(), &select, Split::default()).unwrap();
            let cause = &selection.profile[selection.rows[0].cause];
            assert_eq!((cause.reason.unwrap().word(), cause.idle.is_some()), expected, "{stack}");
        }
    }

    #[test]
    fn parked_time_is_in_no_other_total_and_each_look_is_one_draw() {
        let mut fixture = fixture();
        fixture.run(&["main.main"], 5);
        (0..100).for_each(|_| _ = fixture.look(&[(&["main.get", "sync.(*Mutex).Lock"], 7)], 20));
        let select = Select { has_sections: true, ..Select::default() };
        let threads = query::run(&fixture.recordings(), &select, Split::default()).unwrap();
        let parked = threads.parked.as_deref().unwrap();
        assert_eq!([threads.total().value, parked.total_in(State::Parked).value], [5 * MS, 14_000 * MS]);
        assert!((Quality::of(parked).busy_margin - 0.098).abs() < 1e-6);
    }
}
