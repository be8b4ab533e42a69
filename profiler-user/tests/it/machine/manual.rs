//! Completions and man pages.

use crate::support::*;

case!(bash_completes_commands_and_their_flags, Host, Tool("bash"));
fn bash_completes_commands_and_their_flags() {
    let scratch = Scratch::new();
    std::fs::write(scratch.path("script"), scratch.spent(&["completions", "bash"]).succeeded().stdout).unwrap();
    let complete = |words: &[&str]| {
        let press_tab = r#". ./script; COMP_WORDS=(spent "$@") COMP_CWORD=$#
            _spent spent "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo -n "${COMPREPLY[@]}""#;
        run(scratch.command("bash").args(["-c", press_tab, "bash"]).args(words)).succeeded().stdout
    };
    assert_eq!(complete(&["doc"]), "doctor");
    assert_eq!(complete(&["events", "--j"]), "--json");
}

case!(every_command_has_a_man_page, Host, Tool("man"));
fn every_command_has_a_man_page() {
    let scratch = Scratch::new();
    scratch.spent(&["completions", "--man-pages", "."]).succeeded();
    let help = scratch.spent(&["--help"]).succeeded().stdout;
    let list = help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let commands = list.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let commands: Vec<_> = commands.filter(|command| !["", "help"].contains(command)).collect();
    assert!(commands.contains(&"record"));
    for command in commands {
        let page = run(scratch.command("man").args(["--local-file", &format!("spent-{command}.1")])).succeeded();
        let words = Vec::from_iter(page.stdout.split_whitespace());
        assert!(words.windows(3).any(|words| words == ["SYNOPSIS", "spent", command]), "{}", page.stdout);
    }
}
