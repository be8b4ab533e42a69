//! Which arguments and which user a recording has of each process.

use std::io::Read;
use std::path::Path;

use spent_recording::Credentials;

use super::*;

const SECRET: &str = "hunter2-7f3a";

fn holds_secret(bytes: &[u8]) -> bool {
    bytes.windows(SECRET.len()).any(|part| part == SECRET.as_bytes())
}

/// A file's bytes, and those of each zstd frame or gzip stream in it.
fn unpacked(path: &Path) -> Vec<u8> {
    let bytes = fs::read(path).unwrap();
    let mut all = bytes.clone();
    for rest in (0..bytes.len()).map(|start| &bytes[start..]) {
        if rest.starts_with(&[0x28, 0xb5, 0x2f, 0xfd]) {
            let _ = zstd::Decoder::new(rest).unwrap().single_frame().read_to_end(&mut all);
        } else if rest.starts_with(&[0x1f, 0x8b, 0x08]) {
            let _ = flate2::read::GzDecoder::new(rest).read_to_end(&mut all);
        }
    }
    all
}

fn arguments_of<'a>(processes: &'a [Process], command: &str) -> Vec<&'a [String]> {
    let described = processes.iter().filter(|process| process.command == command && !process.argv.is_empty());
    described.map(|process| &process.argv[..]).collect()
}

/// Records a script that passes the secret on in each usual way.
fn record_job(flags: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    fs::write(scratch.path("job.sh"), format!("{} work 50 --password=$1 KEY=$1 $1 job.sh", c("lives", &[]))).unwrap();
    scratch.record(&[flags, &["--", "sh", "job.sh", SECRET]].concat());
    scratch
}

case!(a_password_is_in_no_recording_page_or_export, Host, Root, Tool("cc"));
fn a_password_is_in_no_recording_page_or_export() {
    let scratch = record_job(&[]);
    let processes = definitions(&scratch).processes;
    assert_eq!(arguments_of(&processes, "sh")[0], ["sh", "job.sh"]);
    assert_eq!(arguments_of(&processes, "lives"), [[&c("lives", &[]), "job.sh"]]);
    assert!(!holds_secret(&unpacked(&scratch.path("profile.spent"))));

    let pages = [vec!["flame"], vec!["diff", "profile.spent", "profile.spent"]];
    let exports = ["folded", "pprof", "firefox", "callgrind", "jsonl"].map(|format| vec!["export", "--format", format]);
    for (number, command) in pages.into_iter().chain(exports).enumerate() {
        let output = format!("{number}.{}", if command[0] == "export" { "out" } else { "html" });
        scratch.spent(&[&command[..], &["-o", &output]].concat()).succeeded();
        assert!(!holds_secret(&unpacked(&scratch.path(&output))), "{command:?}");
    }

    scratch.spent(&["annotate", "--asm", "-o", "pages"]).succeeded();
    let pages = Vec::from_iter(fs::read_dir(scratch.path("pages")).unwrap().map(|page| page.unwrap().path()));
    assert!(pages.len() >= 3, "the index, the source and the instructions should be in {pages:?}");
    for page in pages {
        assert!(!holds_secret(&unpacked(&page)), "{page:?}");
    }
    for view in ["annotate", "report", "info"] {
        assert!(!scratch.spent(&[view]).succeeded().stdout.contains(SECRET), "{view}");
    }
}

case!(flags_keep_all_arguments_or_none, Host, Root, Tool("cc"));
fn flags_keep_all_arguments_or_none() {
    let all = record_job(&["--argv"]);
    assert_eq!(arguments_of(&definitions(&all).processes, "sh")[0], ["sh", "job.sh", SECRET]);
    assert!(holds_secret(&unpacked(&all.path("profile.spent"))));
    let none = definitions(&record_job(&["--no-argv"])).processes;
    assert!(none.len() >= 2 && none.iter().all(|process| process.argv.is_empty()));
}

case!(the_agent_keeps_no_title_that_a_process_gave_itself, Host, Root, Tool("cc"));
fn the_agent_keeps_no_title_that_a_process_gave_itself() {
    let scratch = Scratch::new();
    let server = start_stepped(scratch.command(&c("holder", &[])).args(["title", "--password", SECRET]));
    let _agent = start_agent(&scratch, &server);
    wait_until("there is a window", || !windows(&scratch).is_empty());
    fs::copy(&windows(&scratch)[0], scratch.path("profile.spent")).unwrap();
    assert_eq!(arguments_of(&definitions(&scratch).processes, "holder"), [["holder"]]);
    assert!(!holds_secret(&unpacked(&scratch.path("profile.spent"))));
}

case!(a_waker_outside_the_target_keeps_only_files_of_its_own_folder, Host, Root, Tool("cc"));
fn a_waker_outside_the_target_keeps_only_files_of_its_own_folder() {
    let (scratch, elsewhere, program) = (Scratch::new(), Scratch::new(), c("holder", &[]));
    fs::write(elsewhere.path("own.conf"), "").unwrap();
    fs::write(scratch.path(SECRET), "").unwrap();
    let mut reader = start_stepped(scratch.command(&program).arg("read"));
    let mut waker = elsewhere.command(&program);
    waker.args(["write", SECRET, "own.conf"]).stdin(Stdio::piped()).stderr(reader.child.stdin.take().unwrap());
    let mut waker = Running::start(&mut waker);
    let recorder = scratch.start_recording(&["--off-cpu", "-p", &reader.pid()]);
    let recorded_waker = || definitions(&scratch).processes.into_iter().find(|it| it.pid == waker.child.id());
    let mut input = waker.child.stdin.as_ref().unwrap();
    wait_until("the waker is recorded", || {
        input.write_all(b"\n").unwrap();
        reader.line();
        recorded_waker().is_some()
    });
    stop(&scratch, recorder);
    assert_eq!(recorded_waker().unwrap().argv, [&program, "own.conf"]);
    assert!(!holds_secret(&unpacked(&scratch.path("profile.spent"))));
    waker.child.stdin.take();
}

case!(a_process_that_exits_at_once_has_its_own_folder_root_and_user, Both, Root, Tool("cc"));
fn a_process_that_exits_at_once_has_its_own_folder_root_and_user() {
    let scratch = Scratch::new();
    fs::create_dir_all(scratch.path("jail/deep/er")).unwrap();
    fs::copy(c("holder", &["-static"]), scratch.path("jail/holder")).unwrap();
    for file in ["outside", "jail/top", "jail/deep/er/here"] {
        fs::write(scratch.path(file), "").unwrap();
    }
    let words = "exit outside here ../../top /top /bin/sh";
    let processes = record_late(&scratch, &format!("cd jail/deep/er; ../../holder in ../.. /deep/er 4000 {words}"));
    let runs = Vec::from_iter(processes.iter().filter(|process| process.generation == 1 && !process.argv.is_empty()));
    assert_eq!(runs[0].argv, ["../../holder", "here", "../../top", "/bin/sh"]);
    assert_eq!(runs[0].user.as_ref().unwrap().uid, 0);
    assert_eq!(runs[1].argv, ["/holder", "here", "../../top", "/top"]);
    assert_eq!(runs[1].user, Some(Credentials { uid: 4000, gid: 4001, groups: vec![77] }));
}

case!(a_fork_that_drops_root_is_never_recorded_as_root, Host, Root, Tool("cc"));
fn a_fork_that_drops_root_is_never_recorded_as_root() {
    let processes = record_late(&Scratch::new(), &format!("{} drop 4000", c("holder", &[])));
    let child = processes.iter().find(|process| process.command == "holder" && process.generation == 0);
    assert_eq!(child.unwrap().user, None);
}

case!(command_under_sudo_has_the_user_who_called_sudo, Host, Root, Tool("cc"));
fn command_under_sudo_has_the_user_who_called_sudo() {
    let scratch = Scratch::new();
    scratch.open_to_all();
    let mut command = scratch.spent_command(&["record", "--", "sh", "-c", "(exit); /bin/true; exit"]);
    run(command.env("SUDO_UID", "4000").env("SUDO_GID", "4001")).succeeded();
    let processes = definitions(&scratch).processes;
    assert!(processes.len() >= 3, "{processes:?}");
    for process in processes {
        assert_eq!(process.user, Some(Credentials { uid: 4000, gid: 4001, groups: vec![4001] }), "{process:?}");
    }
}
