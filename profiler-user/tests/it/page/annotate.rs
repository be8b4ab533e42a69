use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use super::{browser, in_browser};
use crate::support::*;

/// hot_line.c runs for 400 ms, so this gives 2,000 samples.
const RATE: &str = "4999";
const SAMPLES: f64 = 2000.0;
/// The hot line runs ten times for each run of the warm line, which does the same work.
const HOT_SHARE: f64 = 10.0 / 11.0;

/// Compares a listing's percentage with a true share. The point is for the start, and for reading the clock.
#[track_caller]
fn assert_percent(what: &str, percent: f64, share: f64) {
    assert_near(what, percent, 100.0 * share, 100.0 * sampling_error(share, SAMPLES) + 1.0);
}

/// For a line that has all of the work. The rest is the program's start and its reading of the clock.
const ALL_THE_WORK: f64 = 95.0;

/// The kernel's time is left out: it grows with the machine's load, and is in no line's self share.
fn recorded(program: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.record_once(&["-F", RATE, "--mode", "user", "--", program]);
    scratch
}

/// Builds and records a copy of hot_line.c in old/, which the test may then change or move.
fn recorded_copy(compiler: &str) -> Scratch {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("old")).unwrap();
    for name in ["hot_line.c", "spin.h"] {
        fs::copy(workload_source(name), scratch.path("old").join(name)).unwrap();
    }
    run(scratch.command(compiler).args(["-O2", "-gdwarf-5", "-Wl,--build-id", "old/hot_line.c", "-o", "app"]))
        .succeeded();
    scratch.spent(&["record", "-F", RATE, "--mode", "user", "--", "./app"]).succeeded();
    scratch
}

fn annotate(scratch: &Scratch, flags: &[&str]) -> String {
    scratch.spent(&[&["annotate"], flags].concat()).succeeded().stdout
}

/// `file:line` for the line of a workload that has this comment.
fn place_of(source: &str, comment: &str) -> String {
    let text = fs::read_to_string(workload_source(source)).unwrap();
    format!("{source}:{} ", 1 + text.lines().position(|line| line.ends_with(comment)).unwrap())
}

fn hottest(output: &str) -> &str {
    output.lines().skip_while(|line| !line.contains("SELF")).nth(1).unwrap_or_else(|| panic!("{output}"))
}

/// The self and total percentages of the first row of a listing that has this text.
#[track_caller]
fn shares(output: &str, text: &str) -> [f64; 2] {
    let row = output.lines().find(|line| line.contains('│') && line.contains(text));
    let row = row.unwrap_or_else(|| panic!("no {text:?} in\n{output}"));
    [&row[..6], &row[8..14]].map(|cell| cell.trim().trim_end_matches('%').parse().unwrap_or(0.0))
}

case!(the_hot_line_of_optimised_c_is_first_and_its_inlined_call_is_charged_too, Host, Root, Tool("cc"));
fn the_hot_line_of_optimised_c_is_first_and_its_inlined_call_is_charged_too() {
    let scratch = recorded(&c("hot_line", &[]));
    let hot = place_of("hot_line.c", "// the hot line");
    assert!(hottest(&annotate(&scratch, &[])).contains(&hot));

    let output = annotate(&scratch, &["-f", "work"]);
    assert!(hottest(&output).contains(&hot), "{output}");
    assert_percent("the hot line's self share", shares(&output, "the hot line")[0], HOT_SHARE);
    assert_percent("the warm line's self share", shares(&output, "a warm line")[0], 1.0 - HOT_SHARE);
    assert_percent("the call's total share", shares(&output, "the inlined call")[1], HOT_SHARE);
    assert!(output.contains("inlines scramble"), "{output}");
    assert!(shares(&annotate(&scratch, &["-f", "main"]), "the real call")[1] > ALL_THE_WORK);
}

case!(the_hot_line_of_rust_is_the_programs_own_and_not_the_standard_librarys, Host, Root, Tool("rustc"));
fn the_hot_line_of_rust_is_the_programs_own_and_not_the_standard_librarys() {
    // It runs for a fixed wall time, so the kernel's share for starting it grows with the machine's load.
    let scratch = Scratch::new();
    scratch.record_once(&["-F", RATE, "--mode", "user", "--", &compile("rustc", "hot_line.rs", &["-O", "-g"])]);
    for flags in [&[][..], &["-f", "work"]] {
        let output = annotate(&scratch, flags);
        assert!(hottest(&output).contains(&place_of("hot_line.rs", "// the hot line")), "{output}");
        assert!(shares(&output, "(0..20_000).fold")[0] > ALL_THE_WORK, "{output}");
        assert!(shares(&output, "the inlined call")[1] > ALL_THE_WORK, "{output}");
    }
}

case!(instructions_come_between_their_lines_and_have_all_of_the_functions_time, Host, X86, Root, Tool("cc"));
fn instructions_come_between_their_lines_and_have_all_of_the_functions_time() {
    // The listing leaves out interrupts, whose share depends on what else the machine does.
    let scratch = Scratch::new();
    scratch.record(&["-F", RATE, "--mode", "user", "--", &c("hot_line", &[])]);
    let output = annotate(&scratch, &["-f", "work", "--asm"]);
    let rows = output.lines().filter(|line| line.contains('│'));
    let own: f64 = rows.clone().filter_map(|row| row[..6].trim().trim_end_matches('%').parse::<f64>().ok()).sum();
    // Each of a few dozen rows is rounded to a tenth of a point.
    assert_near("the instructions' self shares", own, 100.0, 1.0);
    let hot = place_of("hot_line.c", "// the hot line");
    assert!(rows.skip_while(|row| !row.contains(&hot)).any(|row| row.contains(" div ")), "{output}");
    assert!(shares(&annotate(&scratch, &["-f", "main", "--asm"]), "→ work")[1] > ALL_THE_WORK);
}

case!(moved_source_still_has_its_shares_and_is_found_by_a_map_or_debuginfod, Host, Root, Tool("cc"));
fn moved_source_still_has_its_shares_and_is_found_by_a_map_or_debuginfod() {
    let scratch = recorded_copy("cc");
    fs::rename(scratch.path("old"), scratch.path("new")).unwrap();
    let output = annotate(&scratch, &[]);
    assert!(hottest(&output).contains(&place_of("hot_line.c", "// the hot line")), "{output}");
    assert!(output.contains("--source-map") && !output.contains("the hot line"), "{output}");

    let output = annotate(&scratch, &["--source-map", &format!("{}=new", scratch.path("old").display())]);
    assert_percent("the hot line's self share", shares(&output, "the hot line")[0], HOT_SHARE);
    assert!(!output.contains("Warning"), "{output}");

    let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let mut command = scratch.spent_command(&["annotate"]);
    command.env("DEBUGINFOD_URLS", format!("http://{}", server.server_addr())).env("NO_PROXY", "127.0.0.1");
    command.env("DEBUGINFOD_CACHE_PATH", scratch.path("cache"));
    let wanted = format!("/source{}", scratch.path("old/hot_line.c").display());
    let ran = std::thread::scope(|scope| {
        scope.spawn(|| {
            for request in server.incoming_requests() {
                // Source is asked only of a server that has the build.
                let is_build = request.url().ends_with("/debuginfo") || request.url().ends_with("/executable");
                let file = File::open(scratch.path(if is_build { "app" } else { "new/hot_line.c" })).unwrap();
                let status = if is_build || request.url().ends_with(&wanted) { 200 } else { 404 };
                let _ = request.respond(tiny_http::Response::from_file(file).with_status_code(status));
            }
        });
        let ran = run(&mut command);
        server.unblock();
        ran
    });
    assert_percent("the hot line's self share", shares(&ran.succeeded().stdout, "the hot line")[0], HOT_SHARE);
}

fn rewrite(scratch: &Scratch, prefix: &str, modified: SystemTime) {
    let path = scratch.path("old/hot_line.c");
    fs::write(&path, prefix.to_owned() + &fs::read_to_string(&path).unwrap()).unwrap();
    File::open(path).unwrap().set_modified(modified).unwrap();
}

case!(source_that_is_newer_than_the_build_gets_a_warning_and_a_rebuilt_binary_is_not_decoded, Host, Root, Tool("gcc"));
fn source_that_is_newer_than_the_build_gets_a_warning_and_a_rebuilt_binary_is_not_decoded() {
    let scratch = recorded_copy("gcc");
    assert!(!annotate(&scratch, &[]).contains("Warning"));
    rewrite(&scratch, "// Every line moves down.\n", SystemTime::now() + Duration::from_secs(1));
    assert!(annotate(&scratch, &[]).contains("hot_line.c is newer than the build"));

    run(scratch.command("gcc").args(["-O1", "-g", "old/hot_line.c", "-o", "app"])).succeeded();
    let output = annotate(&scratch, &["--asm"]);
    assert!(output.contains("is not on this machine") && !output.contains(" div "), "{output}");
    assert!(output.contains("hot_line.c is newer than the build"), "{output}");
}

case!(hostile_names_stay_text_in_the_terminal_and_in_html, Host, Root, Tool("cc"));
fn hostile_names_stay_text_in_the_terminal_and_in_html() {
    let scratch = recorded(&c("acts", &[]));
    for flags in [&[][..], &["--asm"]] {
        // Forced colour keeps the escape codes that a pipe would lose.
        let output =
            run(scratch.spent_command(&["annotate"]).args(flags).env("CLICOLOR_FORCE", "1")).succeeded().stdout;
        assert!(output.contains("<img src=y>") && !output.contains("\x1b[32m.c") && !output.contains("\x1b[31m漢"));
    }
    scratch.spent(&["annotate", "--asm", "-o", "pages"]).succeeded();
    let pages = fs::read_dir(scratch.path("pages")).unwrap();
    let html: String = pages.map(|page| fs::read_to_string(page.unwrap().path()).unwrap()).collect();
    assert!(html.contains("&lt;img src=x") && html.contains("&lt;img src=y"));
    assert!(!html.contains("<img") && !html.contains("</script") && !html.contains('\x1b'));
}

case!(the_index_leads_to_the_hot_line_and_to_its_instructions, Host, Root, Tool("cc"), Check(browser));
fn the_index_leads_to_the_hot_line_and_to_its_instructions() {
    let scratch = recorded(&c("hot_line", &[]));
    scratch.spent(&["annotate", "--asm", "-o", "pages"]).succeeded();
    in_browser(&scratch, &["source", "pages/index.html"]);
}

case!(
    the_pages_of_a_count_link_to_each_other_and_agree_with_their_index,
    Host,
    X86,
    Root,
    Uprobes,
    Tool("c++"),
    Check(browser)
);
fn the_pages_of_a_count_link_to_each_other_and_agree_with_their_index() {
    let (scratch, program) = (Scratch::new(), compile("c++", "getters.cpp", &["-O2", "-g"]));
    for (folder, lines) in [("calls", &[][..]), ("pages", &["--lines"])] {
        scratch.spent(&[&["count", "-f", "*Shelf*", "-f", "main"], lines, &["--", &program]].concat()).succeeded();
        scratch.spent(&["annotate", "--asm", "-o", folder]).succeeded();
    }
    assert!(!fs::read_to_string(scratch.path("calls/index.html")).unwrap().contains("Lines run"));
    in_browser(&scratch, &["counts", "pages/index.html"]);
}

case!(a_checksum_tells_changed_source_whatever_its_date, Host, Root, Tool("clang"));
fn a_checksum_tells_changed_source_whatever_its_date() {
    let scratch = recorded_copy("clang");
    rewrite(&scratch, "", SystemTime::now() + Duration::from_secs(60));
    assert!(!annotate(&scratch, &[]).contains("Warning"));
    rewrite(&scratch, "// Every line moves down.\n", SystemTime::UNIX_EPOCH);
    let output = annotate(&scratch, &[]);
    assert!(output.contains("hot_line.c has changed since the build") && !output.contains("divisor"), "{output}");
}
