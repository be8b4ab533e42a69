//! Debug files from a debuginfod server.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use tiny_http::Response;

use super::*;

fn with_server(scratch: &Scratch, mut command: Command, url: &str) -> Command {
    command.env("DEBUGINFOD_URLS", url).env("DEBUGINFOD_CACHE_PATH", scratch.path("cache")).env("NO_PROXY", "*");
    command
}

case!(
    a_real_server_gives_lines_and_fills_the_shared_cache,
    Host,
    Root,
    Tool("cc"),
    Tool("dwz"),
    Tool("debuginfod"),
    Tool("busybox"),
    Tool("debuginfod-find"),
    Tool("unshare"),
    Tool("nsenter")
);
fn a_real_server_gives_lines_and_fills_the_shared_cache() {
    let scratch = with_app(&[]);
    shell(
        &scratch,
        &format!(
            "mkdir served; cp {} other; dwz -m served/shared -M /nowhere/shared app other
            objcopy --only-keep-debug app served/app.dbg; strip app",
            other_app()
        ),
    );
    // The server listens on every interface, so it gets a network with only loopback.
    let script = "busybox ip link set lo up; echo up; exec debuginfod -d :memory: -p 8002 -F served";
    let mut server =
        Running::start(scratch.command("unshare").args(["--net", "sh", "-ec", script]).stderr(Stdio::null()));
    server.line();
    let (url, pid, id) = ("http://127.0.0.1:8002", server.pid(), build_id(&scratch, "app"));
    let beside_server = |arguments: &[&str]| {
        run(with_server(&scratch, scratch.command("nsenter"), url).args(["--net", "--target", &pid]).args(arguments))
    };
    for id in [&id, &build_id(&scratch, "served/shared")] {
        let address = format!("{url}/buildid/{id}/debuginfo");
        let ask = ["busybox", "wget", "-Y", "off", "-qO", "/dev/null", &address];
        wait_until("the server has indexed its files", || beside_server(&ask).status == 0);
    }
    beside_server(&[env!("CARGO_BIN_EXE_spent"), "record", "--", "./app"]).succeeded();
    assert_lines(&scratch.profile(&[]));

    // With no network at all, both spent and elfutils find the file in the cache.
    drop(server);
    let offline = |arguments: &[&str]| {
        run(with_server(&scratch, scratch.command("unshare"), url).arg("--net").args(arguments)).succeeded()
    };
    offline(&[env!("CARGO_BIN_EXE_spent"), "record", "--", "./app"]);
    assert_lines(&scratch.profile(&[]));
    let cached = offline(&["debuginfod-find", "debuginfo", &id]).stdout;
    assert_eq!(fs::read(cached.trim()).unwrap(), fs::read(scratch.path("served/app.dbg")).unwrap());
}

#[track_caller]
fn assert_written_without_names(scratch: &Scratch) {
    let profile = scratch.profile(&[]);
    assert_leaf(&profile, None);
    assert!(remedy(&profile, "/app").starts_with("debuginfod failed"));
    assert!(!scratch.path(&format!("cache/{}/debuginfo", build_id(scratch, "app"))).exists());
}

case!(a_server_that_is_down_costs_only_its_names, Host, Root, Tool("cc"), Tool("objcopy"), Tool("unshare"));
fn a_server_that_is_down_costs_only_its_names() {
    let scratch = with_stripped_app(&[]);
    let mut command = with_server(&scratch, scratch.command("unshare"), "http://127.0.0.1:8002");
    run(command.args(["--net", env!("CARGO_BIN_EXE_spent"), "record", "--", "./app"])).succeeded();
    assert_written_without_names(&scratch);
}

case!(a_server_that_is_silent_slow_or_wrong_costs_only_its_names, Host, Root, Tool("cc"), Tool("objcopy"));
fn a_server_that_is_silent_slow_or_wrong_costs_only_its_names() {
    let head = |length: usize| format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n");
    let other = fs::read(other_app()).unwrap();
    let wrong = [head(other.len()).as_bytes(), &other].concat();
    for (at_once, trickle) in [(Vec::new(), &b""[..]), (head(1 << 20).into_bytes(), b"x"), (wrong, b"")] {
        let scratch = with_stripped_app(&[]);
        let (listener, id) = (TcpListener::bind("127.0.0.1:0").unwrap(), build_id(&scratch, "app"));
        let url = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            // Which other files are asked for depends on the machine's debug packages.
            let is_for_app = |mut client: &std::net::TcpStream| {
                let mut request = [0; 4096];
                let _ = client.read(&mut request);
                String::from_utf8_lossy(&request).contains(&id) || client.write_all(b"HTTP/1.0 404 No\r\n\r\n").is_err()
            };
            let mut client = listener.incoming().flatten().find(|client| is_for_app(client)).unwrap();
            let _ = client.write_all(&at_once);
            while !trickle.is_empty() && client.write_all(trickle).is_ok() {
                thread::sleep(Duration::from_millis(50));
            }
            let _ = client.read_to_end(&mut Vec::new());
        });
        let command = scratch.spent_command(&["record", "--no-kernel", "--", "./app"]);
        run(with_server(&scratch, command, &url).env("DEBUGINFOD_TIMEOUT", "1")).succeeded();
        assert_written_without_names(&scratch);
    }
}

/// A server that answers as a test says, and notes each path that it is asked for.
struct Mock {
    url: String,
    server: Arc<tiny_http::Server>,
    asked: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    /// `answer` gives a status and a body, or nothing for a request that is to be left waiting.
    fn start(mut answer: impl FnMut(&str) -> Option<(u16, Vec<u8>)> + Send + 'static) -> Self {
        let server = Arc::new(tiny_http::Server::http("127.0.0.1:0").unwrap());
        let asked = Arc::<Mutex<Vec<String>>>::default();
        let mock =
            Self { url: format!("http://{}", server.server_addr()), server: server.clone(), asked: asked.clone() };
        thread::spawn(move || {
            let mut waiting = Vec::new();
            for request in server.incoming_requests() {
                asked.lock().unwrap().push(request.url().to_owned());
                match answer(request.url()) {
                    Some((status, body)) => _ = request.respond(Response::from_data(body).with_status_code(status)),
                    None => waiting.push(request),
                }
            }
        });
        mock
    }

    /// Has the debug file of `app`, and a text for any of its source files.
    fn with_app_of(scratch: &Scratch) -> Self {
        let (id, debug_file) = (build_id(scratch, "app"), fs::read(scratch.path("app.dbg")).unwrap());
        Self::start(move |path| match path.split_once(&id) {
            Some((_, "/debuginfo")) => Some((200, debug_file.clone())),
            Some((_, rest)) if rest.starts_with("/source/") => Some((200, b"served text\n".repeat(100))),
            _ => Some((404, Vec::new())),
        })
    }

    fn was_asked_for(&self, part: &str) -> bool {
        self.asked.lock().unwrap().iter().any(|path| path.contains(part))
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

/// Writes a recording of one address in each of these copies of named.c, and gives the command that names it.
fn symbolize(scratch: &Scratch, files: &[&str], urls: &str) -> Command {
    let start = synthetic::offsets_of(&with_app(&[]), "app", "outer")[0].start;
    synthetic::write_offsets(scratch, files, [start]);
    with_server(scratch, scratch.spent_command(&["symbolize"]), urls)
}

fn are_named(scratch: &Scratch) -> Vec<bool> {
    synthetic::chains(scratch).iter().map(|chain| !chain.is_empty()).collect()
}

case!(only_its_owner_can_read_the_cache, Host, Tool("cc"), Tool("objcopy"));
fn only_its_owner_can_read_the_cache() {
    let scratch = with_stripped_app(&[]);
    let server = Mock::with_app_of(&scratch);
    run(&mut symbolize(&scratch, &["app"], &server.url)).succeeded();
    let directory = format!("cache/{}", build_id(&scratch, "app"));
    let mode = |path: &str| scratch.path(path).metadata().unwrap().mode() & 0o777;
    assert_eq!(["cache", &directory, &format!("{directory}/debuginfo")].map(mode), [0o700, 0o700, 0o400]);
}

case!(a_file_that_fails_does_not_cost_the_others_their_server, Host, Tool("cc"), Tool("objcopy"), Tool("taskset"));
fn a_file_that_fails_does_not_cost_the_others_their_server() {
    for mut failure in [Some(None), Some(Some((500, Vec::new()))), Some(Some((200, b"no ELF file".to_vec())))] {
        let scratch = with_stripped_app(&[]);
        shell(&scratch, &format!("strip {} -o first", other_app()));
        let debug_file = fs::read(scratch.path("app.dbg")).unwrap();
        let server = Mock::start(move |_| failure.take().unwrap_or_else(|| Some((200, debug_file.clone()))));
        symbolize(&scratch, &["first", "app"], &server.url);
        // With one CPU, the files are named one after the other.
        let cpu = rustix::thread::sched_getcpu().to_string();
        let mut command = with_server(&scratch, scratch.command("taskset"), &server.url);
        run(command.args(["-c", &cpu, env!("CARGO_BIN_EXE_spent"), "symbolize"]).env("DEBUGINFOD_TIMEOUT", "2"));
        assert!(server.was_asked_for(&build_id(&scratch, "app")));
    }
}

case!(source_is_asked_for_only_where_the_build_is_known, Host, Root, Tool("cc"), Tool("objcopy"));
fn source_is_asked_for_only_where_the_build_is_known() {
    let scratch = with_stripped_app(&[&format!("-fdebug-prefix-map={}=/private", env!("CARGO_MANIFEST_DIR"))]);
    shell(&scratch, "cp app.dbg app.debug");
    scratch.record(&["--", "./app"]);
    let (stranger, home) = (Mock::start(|_| Some((404, Vec::new()))), Mock::with_app_of(&scratch));
    let urls = format!("{} {}", stranger.url, home.url);
    let listing = run(&mut with_server(&scratch, scratch.spent_command(&["annotate", "-f", "inner"]), &urls));
    assert!(listing.stdout.contains("served text"), "{listing:?}");
    assert_eq!([&stranger, &home].map(|server| server.was_asked_for("private")), [false, true]);
}

case!(files_that_need_a_signature_come_only_from_a_client_that_checks_it, Host, Tool("cc"), Tool("objcopy"));
fn files_that_need_a_signature_come_only_from_a_client_that_checks_it() {
    for (version, is_named) in [("0.191", false), ("0.192", true)] {
        let scratch = with_stripped_app(&[]);
        let server = Mock::with_app_of(&scratch);
        let client = format!(
            r#"#!/bin/sh
            [ "$1" = --version ] && echo "debuginfod-find (elfutils) {version}" && exit
            [ "$1 $DEBUGINFOD_URLS" = "debuginfo ima:enforcing {}" ] && echo "$PWD/app.dbg""#,
            server.url
        );
        fs::write(scratch.path("client"), client).unwrap();
        shell(&scratch, "install -D client bin/debuginfod-find");
        let mut command = symbolize(&scratch, &["app"], &format!("ima:enforcing {} ima:ignore", server.url));
        let ran = run(command.env("PATH", scratch.path("bin"))).succeeded();
        assert_eq!((are_named(&scratch), server.was_asked_for("/")), (vec![is_named], false));
        assert_eq!(ran.stderr.contains("debuginfod-find 0.192"), !is_named, "{ran:?}");
    }
}

case!(debuginfod_follows_the_usual_proxy_rules, Host, Tool("cc"), Tool("objcopy"));
fn debuginfod_follows_the_usual_proxy_rules() {
    for (variable, exceptions, is_proxied) in
        [("https_proxy", "", false), ("http_proxy", "127.0.0.0/8", false), ("http_proxy", "", true)]
    {
        let scratch = with_stripped_app(&[]);
        let (server, proxy) = (Mock::with_app_of(&scratch), Mock::start(|_| Some((403, Vec::new()))));
        let mut command = symbolize(&scratch, &["app"], "");
        command.env_clear().env("DEBUGINFOD_URLS", &server.url).env("DEBUGINFOD_CACHE_PATH", scratch.path("cache"));
        run(command.env(variable, &proxy.url).env("no_proxy", exceptions)).succeeded();
        assert_eq!((are_named(&scratch), proxy.was_asked_for("")), (vec![!is_proxied], is_proxied));
    }
}

case!(debuginfod_trusts_the_systems_authorities, Host, Tool("cc"), Tool("objcopy"), Tool("openssl"));
fn debuginfod_trusts_the_systems_authorities() {
    let scratch = with_stripped_app(&[]);
    let request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    shell(
        &scratch,
        &format!(
            "install -D app.dbg buildid/{}/debuginfo; {request} -subj /CN=authority -keyout ca.key -out ca.pem
            {request} -subj /CN=server -keyout key -out pem -CA ca.pem -CAkey ca.key \
                -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false",
            build_id(&scratch, "app")
        ),
    );
    let arguments = ["s_server", "-WWW", "-no_dhe", "-accept", "127.0.0.1:0", "-key", "key", "-cert", "pem"];
    let mut server = Running::start(scratch.command("openssl").args(arguments).stderr(Stdio::null()));
    let url = server.line().replace("ACCEPT ", "https://");
    for (authorities, is_named) in [("absent.pem", false), ("ca.pem", true)] {
        run(symbolize(&scratch, &["app"], &url).env("SSL_CERT_FILE", authorities)).succeeded();
        assert_eq!(are_named(&scratch), [is_named]);
    }
}
