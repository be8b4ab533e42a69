use super::*;

const NAMES: Names = Names {
    runtime: "php",
    functions: [r"Shop\light", r"Shop\Cart::total", r"Shop\Cart::größe"],
    callers: [r"Shop\timed", r"Shop\outer"],
};

const FPM: &str = "/usr/sbin/php-fpm8.2";

fn php() -> String {
    interpreters("SPENT_TEST_PHP", &["php"]).remove(0)
}

case!(functions_have_their_shares_and_lines, Host, Root, Alone, Tool("php"));
fn functions_have_their_shares_and_lines() {
    assert_shares(&[&php(), "-n", &script("shares.php")], &NAMES, false);
}

case!(functions_that_the_jit_compiled_have_their_shares, Host, Root, Alone, Tool("php"));
fn functions_that_the_jit_compiled_have_their_shares() {
    let php = php();
    // From 8.5 it is built in.
    let is_built_in = run(Command::new(&php).args(["-n", "-m"])).stdout.contains("OPcache");
    let opcache = if is_built_in { "-dopcache.enable=1" } else { "-dzend_extension=opcache" };
    for mode in ["-dopcache.jit=tracing", "-dopcache.jit=function"] {
        // A file that has just been written, as by a checkout, would not be cached.
        let on = ["-dopcache.enable_cli=1", "-dopcache.jit_buffer_size=16M", "-dopcache.file_update_protection=0"];
        let profile =
            assert_shares(&[&[&php, "-n", opcache, mode], &on[..], &[&script("shares.php")]].concat(), &NAMES, true);
        profile.assert_share(0.9, |row| row.has(NAMES.functions[0]), |row| row.has("[compiled php]"));
    }
}

case!(a_request_to_php_fpm_shows_where_it_waits, Both, Root, Installed(FPM, "php8.2-fpm"), Tool("cgi-fcgi"));
fn a_request_to_php_fpm_shows_where_it_waits() {
    let (scratch, page) = (Scratch::new(), script("page.php"));
    let socket = scratch.path("socket");
    let pool =
        format!("[global]\nerror_log=/dev/null\n[pool]\nlisten={}\npm=ondemand\npm.max_children=1", socket.display());
    fs::write(scratch.path("fpm.conf"), pool).unwrap();
    let master = Running::start(
        scratch
            .command(FPM)
            .args(["-n", "-dzend_extension=opcache", "-dopcache.file_update_protection=0", "-F", "-R", "-y"])
            .arg(scratch.path("fpm.conf")),
    );
    wait_until("php-fpm listens", || socket.exists());
    let recorder = scratch.start_recording(&["--off-cpu", "-p", &master.pid()]);
    let mut request = scratch.command("cgi-fcgi");
    request.env("SCRIPT_FILENAME", &page).env("REQUEST_METHOD", "GET").args(["-bind", "-connect", "socket"]);
    assert!(run(&mut request).stdout.ends_with("done"));
    master.signal(Signal::QUIT);
    recorder.finish().succeeded();
    let is_in_page = |row: &Row| {
        let line = interpreted(&row.stack).next_back().and_then(|leaf| leaf.line);
        row.complete && ends_with(&row.stack, &["{main}", "Page::render"]) && line == Some(line_of(&page, "waits"))
    };
    scratch.profile(&[]).assert_share(1.0, |row| row.reason.as_deref() == Some("sleep"), is_in_page);
}
