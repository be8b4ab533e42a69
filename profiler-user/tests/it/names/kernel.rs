//! The kernel's modules and BPF programs.

use std::path::PathBuf;

use spent_recording::{Header, Module, ModuleKind, Names, Totals, Writer};

use super::*;

/// Where `cargo xtask vm` leaves tests/workloads/module, built for the running kernel.
fn module_folder() -> PathBuf {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("module-{release}"))
}

struct Loaded<'a>(&'a Scratch);

impl Drop for Loaded<'_> {
    fn drop(&mut self) {
        run(self.0.command("busybox").args(["rmmod", "spinner"]));
    }
}

case!(
    a_module_loaded_midway_has_each_cpus_function_and_line,
    Guest,
    Root,
    Cpus(3),
    Tool("busybox"),
    Check(|| (!module_folder().join("spinner.ko").exists()).then(|| "the module was not built for this kernel".into()))
);
fn a_module_loaded_midway_has_each_cpus_function_and_line() {
    let (scratch, folder) = (Scratch::new(), module_folder().into_os_string().into_string().unwrap());
    let _loaded = Loaded(&scratch);
    let script = format!("busybox insmod {folder}/spinner.ko; sleep 2");
    let profile = scratch.record(&["-a", "--mode", "kernel", "--debug-dir", &folder, "--", "sh", "-ec", &script]);
    let report = scratch.spent(&["report", "--mode", "kernel", "--by", "cpu,function"]).succeeded().stdout;
    for cpu in 0..3 {
        let function = format!("spin_on_cpu{cpu}");
        let line = line_of("module/spinner.c", &function);
        // The rest is the thread's start, and the emulated interrupts and switches that it serves.
        profile.assert_share(
            0.8,
            |row| row.cpu == cpu && row.comm.starts_with("spinner"),
            |row| {
                let in_source = |file: &String| file.ends_with("spinner.c");
                row.stack.iter().any(|frame| {
                    frame.is(&function)
                        && (frame.module.as_deref(), frame.line) == (Some("[spinner]"), line)
                        && frame.file.as_ref().is_some_and(in_source)
                })
            },
        );
        assert!(report.contains(&function), "{report}");
    }
}

case!(a_modules_sections_each_have_their_own_lines, Host, Tool("cc"), Tool("ld"));
fn a_modules_sections_each_have_their_own_lines() {
    let scratch = Scratch::new();
    fs::write(scratch.path("pair.c"), "int first(void) { return 1; }\nint second(void) { return 2; }\n").unwrap();
    shell(&scratch, "cc -O1 -g -ffunction-sections -c pair.c; ld -r --build-id pair.o -o pair.ko");
    let mut writer = Writer::new(fs::File::create(scratch.path("profile.spent")).unwrap(), &Header::default()).unwrap();
    let build_id = hex::decode(build_id(&scratch, "pair.ko")).unwrap();
    let module = Module { kind: ModuleKind::Kernel.into(), path: "[pair]".into(), build_id, ..Module::default() };
    let module = writer.module(module);
    ["first", "second"].into_iter().for_each(|symbol| _ = writer.frame(module, 0, symbol));
    writer.flush(Totals::default()).unwrap();
    writer.finish(Names::default()).unwrap();
    scratch.spent(&["symbolize", "--debug-dir", "."]).succeeded();
    let places = synthetic::chains(&scratch).concat();
    assert_eq!(Vec::from_iter(places.iter().map(|at| (&*at.function, at.line))), [("first", 1), ("second", 2)]);
}

fn hides_bpf_programs() -> Option<String> {
    let is_on = |name| fs::read_to_string(format!("/proc/sys/net/core/{name}")).is_ok_and(|value| value.trim() != "0");
    (!is_on("bpf_jit_enable") || !is_on("bpf_jit_kallsyms"))
        .then(|| "this kernel has no symbols for BPF programs".into())
}

case!(bpf_programs_loaded_before_or_midway_have_their_own_names, Both, Root, Tool("cc"), Check(hides_bpf_programs));
fn bpf_programs_loaded_before_or_midway_have_their_own_names() {
    let (scratch, program) = (Scratch::new(), c("bpf_spin", &[]));
    let in_program = |row: &Row| row.stack.last().is_some_and(|leaf| leaf.module.as_deref() == Some("[bpf]"));
    let is_named =
        |row: &Row, name: &str| row.stack.last().unwrap().function.as_ref().is_some_and(|full| full.ends_with(name));

    let mut running = Running::start(scratch.command(&program).args(["60000", "early"]));
    running.line();
    let profile = scratch.record(&["-p", &running.pid(), "-d", "0.5"]);
    profile.assert_share(NEARLY_ALL, in_program, |row| is_named(row, "_early"));
    drop(running);

    let profile = scratch.record(&["--", &program, "200", "first", "second"]);
    // The thread takes the name of the program that it runs.
    for name in ["first", "second"] {
        profile.assert_share(NEARLY_ALL, |row| in_program(row) && row.comm == name, |row| is_named(row, name));
    }
}
