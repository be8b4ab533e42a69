//! Debug files from a debuginfod server.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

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
    Tool("busybox")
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

case!(a_server_that_is_down_costs_only_its_names, Host, Root, Tool("cc"), Tool("objcopy"));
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
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = thread::spawn(move || {
            let mut client = listener.accept().unwrap().0;
            let _ = (client.read(&mut [0; 4096]), client.write_all(&at_once));
            while !trickle.is_empty() && client.write_all(trickle).is_ok() {
                thread::sleep(Duration::from_millis(50));
            }
            let _ = client.read_to_end(&mut Vec::new());
            listener
        });
        let scratch = with_stripped_app(&[]);
        let command = scratch.spent_command(&["record", "--no-kernel", "--", "./app"]);
        run(with_server(&scratch, command, &url).env("DEBUGINFOD_TIMEOUT", "1")).succeeded();
        assert_written_without_names(&scratch);
        server.join().unwrap();
    }
}
