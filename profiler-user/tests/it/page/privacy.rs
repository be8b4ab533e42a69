//! What pages may hold, whose they are, and what they may replace.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::*;

const SECRET: &str = "the crown jewels";
/// Users with no account, and so with no groups.
const RUNNER: u32 = 54_321;
const ASKER: u32 = 54_322;

fn set_mode(scratch: &Scratch, name: &str, mode: u32) {
    fs::set_permissions(scratch.path(name), fs::Permissions::from_mode(mode)).unwrap();
}

fn under_sudo(scratch: &Scratch, user: u32, arguments: &[&str]) -> Command {
    let mut command = scratch.spent_command(arguments);
    command.env("SUDO_UID", user.to_string()).env("SUDO_GID", user.to_string());
    command
}

/// Builds a program that claims vault/notes as its source, and records it as `user`.
fn recorded_claim(user: u32) -> Scratch {
    let scratch = Scratch::new();
    scratch.open_to_all();
    fs::create_dir(scratch.path("vault")).unwrap();
    fs::write(scratch.path("vault/notes"), format!("{SECRET}\n").repeat(9)).unwrap();
    let claim = format!("#line 1 {:?}", scratch.path("vault/notes"));
    let body = "int main(void) { for (volatile int i = 0; i < 100000000; i++); return 0; }";
    fs::write(scratch.path("app.c"), format!("{claim}\n{body}\n")).unwrap();
    run(scratch.command("cc").args(["-g", "app.c", "-o", "app"])).succeeded();
    [("app", 0o755), ("vault", 0o755), ("vault/notes", 0o644)].iter().for_each(|it| set_mode(&scratch, it.0, it.1));
    run(&mut under_sudo(&scratch, user, &["record", "--", "./app"])).succeeded();
    scratch
}

fn shows_secret(command: &mut Command) -> bool {
    run(command).succeeded().stdout.contains(SECRET)
}

fn page_names(scratch: &Scratch) -> Vec<String> {
    let entries = fs::read_dir(scratch.path("pages")).unwrap();
    let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

case!(source_is_shown_only_if_the_user_who_ran_the_program_could_read_it, Host, Root, Tool("cc"));
fn source_is_shown_only_if_the_user_who_ran_the_program_could_read_it() {
    let scratch = recorded_claim(RUNNER);
    // A second asker, who is not root, owns the secret and so can read it.
    fs::copy(env!("CARGO_BIN_EXE_spent"), scratch.path("spent")).unwrap();
    for name in ["vault", "vault/notes", "profile.spent"] {
        chown(scratch.path(name), Some(ASKER), None).unwrap();
    }
    let shown = |flags: &[&str]| {
        let as_root = shows_secret(scratch.spent_command(&["annotate"]).args(flags));
        let as_owner = shows_secret(scratch.command("./spent").uid(ASKER).gid(ASKER).arg("annotate").args(flags));
        assert_eq!(as_root, as_owner, "{flags:?}");
        as_root
    };
    let map = format!("--source-map={0}={0}", scratch.path("vault").display());
    assert!(shown(&[]));

    set_mode(&scratch, "vault/notes", 0o600);
    assert!(!shown(&[]) && !shown(&["--asm"]) && !shown(&[&map]));
    scratch.spent(&["annotate", "-o", "pages"]).succeeded();
    let page = |name: String| fs::read_to_string(scratch.path("pages").join(name)).unwrap();
    let pages = String::from_iter(page_names(&scratch).into_iter().map(page));
    assert!(pages.contains("user 54321 ran the program") && !pages.contains(SECRET), "{pages}");
    let flame = scratch.spent(&["flame", "--source"]).succeeded();
    assert!(flame.stderr.contains("user 54321 ran the program"), "{flame:?}");

    set_mode(&scratch, "vault/notes", 0o644);
    set_mode(&scratch, "vault", 0o700);
    assert!(!shown(&[]));
    // Naming a folder opens the way to it, and nothing in it.
    set_mode(&scratch, "vault", 0o755);
    chown(scratch.path(""), Some(ASKER), None).unwrap();
    set_mode(&scratch, "", 0o700);
    assert!(!shown(&[]) && shown(&[&map]));
}

case!(a_recording_of_root_gives_the_caller_of_sudo_no_more_than_they_may_read, Host, Root, Tool("cc"));
fn a_recording_of_root_gives_the_caller_of_sudo_no_more_than_they_may_read() {
    let scratch = recorded_claim(0);
    assert!(shows_secret(&mut under_sudo(&scratch, ASKER, &["annotate"])));
    set_mode(&scratch, "vault/notes", 0o600);
    assert!(!shows_secret(&mut under_sudo(&scratch, ASKER, &["annotate"])));
    assert!(shows_secret(&mut scratch.spent_command(&["annotate"])));
}

case!(under_sudo_every_output_is_the_callers_and_no_link_leads_to_roots_files, Host, Root, Tool("cc"));
fn under_sudo_every_output_is_the_callers_and_no_link_leads_to_roots_files() {
    let scratch = recorded_claim(0);
    chown(scratch.path(""), Some(ASKER), None).unwrap();
    let commands: [&[&str]; 4] =
        [&["flame"], &["export", "--format", "folded"], &["diff", "profile.spent", "profile.spent"], &["annotate"]];
    for command in commands {
        run(under_sudo(&scratch, ASKER, command).args(["-o", command[0]])).succeeded();
        assert_eq!(scratch.path(command[0]).metadata().unwrap().uid(), ASKER, "{command:?}");

        let link = scratch.path(&format!("{}-link", command[0]));
        symlink(if command == ["annotate"] { "vault" } else { "vault/notes" }, &link).unwrap();
        std::os::unix::fs::lchown(&link, Some(RUNNER), None).unwrap();
        assert_eq!(run(under_sudo(&scratch, ASKER, command).arg("-o").arg(link)).status, 1, "{command:?}");
    }
    assert_eq!(scratch.path("annotate/index.html").metadata().unwrap().uid(), ASKER);
    assert!(fs::read_to_string(scratch.path("vault/notes")).unwrap().starts_with(SECRET));
    assert_eq!(fs::read_dir(scratch.path("vault")).unwrap().count(), 1);
}

case!(pages_replace_an_earlier_runs_and_nothing_else, Host, Root, Tool("cc"));
fn pages_replace_an_earlier_runs_and_nothing_else() {
    let scratch = recorded_claim(0);
    let annotate = ["annotate", "--focus", "^main$", "--mode", "user", "-n", "1", "-o", "pages"];
    scratch.spent(&[&annotate[..], &["--asm"]].concat()).succeeded();
    assert_eq!(page_names(&scratch), ["code-1.html", "index.html", "source-1.html"]);
    fs::write(scratch.path("pages/about.html"), "mine").unwrap();
    scratch.spent(&annotate).succeeded();
    assert_eq!(page_names(&scratch), ["about.html", "index.html", "source-1.html"]);

    fs::write(scratch.path("pages/index.html"), "<!doctype html>mine").unwrap();
    let ran = scratch.spent(&annotate);
    assert!(ran.status == 1 && ran.stderr.contains("index.html is no page of"), "{ran:?}");
    assert_eq!(fs::read_to_string(scratch.path("pages/index.html")).unwrap(), "<!doctype html>mine");
}
