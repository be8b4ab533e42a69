//! `spent` against llvm-symbolizer, on addresses spread over real binaries.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSection, ObjectSymbol};

use super::synthetic;
use crate::support::*;

const ADDRESSES: u64 = 10_000;
const LIBC: &str = "/usr/lib/x86_64-linux-gnu/libc.so.6";

/// Function, file and line, from the outermost function in.
type Chain = Vec<(String, PathBuf, u32)>;

fn by_spent(scratch: &Scratch, path: &str, offsets: &[u64]) -> Vec<Chain> {
    let chains = synthetic::symbolize(scratch, path, offsets.iter().copied()).into_iter();
    chains.map(|chain| chain.into_iter().map(|at| (at.function, at.file, at.line)).collect()).collect()
}

/// With the functions' names still mangled.
fn by_llvm(scratch: &Scratch, path: &str, addresses: &[u64]) -> Vec<Chain> {
    fs::write(scratch.path("addresses"), String::from_iter(addresses.iter().map(|at| format!("{at:#x}\n")))).unwrap();
    let mut command = scratch.command("llvm-symbolizer");
    command.args(["--output-style=JSON", "--no-demangle", "--obj", path]);
    let answers = run(command.stdin(fs::File::open(scratch.path("addresses")).unwrap())).succeeded().stdout;
    let chains = answers.lines().map(|line| {
        let answer: serde_json::Value = serde_json::from_str(line).unwrap();
        let places = answer["Symbol"].as_array().unwrap().iter().rev().map(|place| {
            let text = |key: &str| place[key].as_str().unwrap().to_owned();
            (text("FunctionName"), text("FileName").into(), place["Line"].as_u64().unwrap() as u32)
        });
        places.filter(|place: &(String, _, _)| !place.0.is_empty()).collect()
    });
    chains.collect()
}

/// A symbol as docs/names.md says that it is shown.
fn shown(symbol: &str) -> String {
    let symbol = symbol.split('@').next().unwrap().trim_start_matches("__GI_");
    let suffixes = [".cold", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".localalias", ".llvm.", ".abi0"];
    let symbol = &symbol[..suffixes.iter().filter_map(|suffix| symbol.find(suffix)).min().unwrap_or(symbol.len())];
    let options = cpp_demangle::DemangleOptions::new().no_return_type();
    let as_cpp = || cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(&options).ok();
    match rustc_demangle::try_demangle(symbol) {
        Ok(rust) => format!("{rust:#}"),
        Err(_) => symbol.starts_with("_Z").then(as_cpp).flatten().unwrap_or_else(|| symbol.to_owned()),
    }
}

fn debug_file_of(path: &str) -> Option<PathBuf> {
    let id = hex::encode(object::File::parse(&*fs::read(path).ok()?).ok()?.build_id().ok()??);
    Some(PathBuf::from(format!("/usr/lib/debug/.build-id/{}/{}.debug", &id[..2], &id[2..])))
        .filter(|path| path.exists())
}

fn is_same_file(ours: &Path, llvm: &Path) -> bool {
    // LLVM puts a relative compilation directory before a file that is in it twice.
    ours == llvm || (ours.is_relative() && llvm.ends_with(ours.strip_prefix(".").unwrap_or(ours)))
}

fn assert_agreement(path: &str) {
    let debug_file = debug_file_of(path).unwrap_or(path.into());
    let (bytes, debug_bytes) = (fs::read(path).unwrap(), fs::read(&debug_file).unwrap());
    let (elf, debug_elf) = (object::File::parse(&*bytes).unwrap(), object::File::parse(&*debug_bytes).unwrap());
    let text = elf.section_by_name(".text").unwrap();
    let code = text.address()..text.address() + text.size();
    let symbols = debug_elf.symbols().filter(|symbol| symbol.size() > 0 && code.contains(&symbol.address()));
    let mut functions = HashMap::<_, Vec<_>>::new();
    for symbol in symbols {
        functions.entry(symbol.address()..symbol.address() + symbol.size()).or_default().push(symbol.name().unwrap());
    }
    // Padding between functions never runs, so the addresses are spread over the functions' own bytes.
    let mut functions = Vec::from_iter(functions);
    functions.sort_by_key(|(addresses, _)| (addresses.start, addresses.end));
    functions.dedup_by(|next, kept| next.0.start < kept.0.end);
    let step = functions.iter().map(|(addresses, _)| addresses.end - addresses.start).sum::<u64>() / ADDRESSES;
    let all =
        functions.iter().flat_map(|(addresses, aliases)| addresses.clone().map(move |address| (address, aliases)));
    let (addresses, aliases): (Vec<_>, Vec<_>) = all.step_by(step as usize).take(ADDRESSES as usize).unzip();
    let offsets = Vec::from_iter(addresses.iter().map(|at| at - code.start + text.file_range().unwrap().0));

    let scratch = Scratch::new();
    let ours = by_spent(&scratch, path, &offsets);
    // LLVM reads a debug file's symbols only when given that file, and then mistakes some of LTO's for functions.
    let by_symbols = by_llvm(&scratch, debug_file.to_str().unwrap(), &addresses);
    let theirs = by_llvm(&scratch, path, &addresses).into_iter().zip(by_symbols);
    let theirs = Vec::from_iter(theirs.map(|(chain, fallback)| if chain.is_empty() { fallback } else { chain }));
    assert_eq!([ours.len(), theirs.len()], [ADDRESSES as usize; 2]);
    let differs = |&index: &usize| {
        let (ours, theirs) = (&ours[index], &theirs[index]);
        let is_alias = |name: &str| aliases[index].iter().any(|alias| shown(alias) == name);
        let is_same = ours.iter().zip(theirs).enumerate().all(|(depth, (ours, theirs))| {
            let name = shown(&theirs.0);
            let is_truncated = ours.0.rsplit_once("....#").is_some_and(|(start, _)| name.starts_with(start));
            // LLVM gives no scope to a function that has no symbol, and names one of several folded functions.
            let is_qualified = ours.0.ends_with(&format!("::{name}"));
            let is_ours_alias = ours.0.split(" or ").next().is_some_and(is_alias);
            // Without a line, LLVM gives the file that the symbol table names.
            (ours.0 == name || is_truncated || is_qualified || (depth == 0 && is_ours_alias && is_alias(&name)))
                && ours.2 == theirs.2
                && (ours.2 == 0 || is_same_file(&ours.1, &theirs.1))
        });
        // Go's DWARF omits or renames some of the functions that its compiler makes up.
        let is_made_up = matches!(&ours[..], [(_, file, _)] if file == Path::new("<autogenerated>"));
        !is_made_up && (!is_same || ours.len() != theirs.len())
    };
    let differences = Vec::from_iter((0..addresses.len()).filter(differs));
    let with_lines = ours.iter().filter(|chain| chain.iter().any(|place| place.2 != 0)).count();
    let inlined = ours.iter().filter(|chain| chain.len() > 1).count();
    println!("{} of {ADDRESSES} differ; {with_lines} have lines, {inlined} inlined calls", differences.len());
    for &index in differences.iter().take(12) {
        println!("{:#x}\n  spent {:?}\n  LLVM  {:?}", addresses[index], ours[index], theirs[index]);
    }
    assert!(with_lines > 7_000 && inlined > 1_000 && differences.len() <= 10);
}

case!(
    libc_is_named_as_llvm_names_it,
    Host,
    X86,
    Tool("llvm-symbolizer"),
    Check(|| debug_file_of(LIBC).is_none().then(|| "libc6-dbg is not installed".into()))
);
fn libc_is_named_as_llvm_names_it() {
    assert_agreement(LIBC);
}

case!(
    python_is_named_as_llvm_names_it,
    Host,
    Tool("llvm-symbolizer"),
    Check(|| debug_file_of("/usr/bin/python3").is_none().then(|| "python3-dbg is not installed".into()))
);
fn python_is_named_as_llvm_names_it() {
    assert_agreement("/usr/bin/python3");
}

case!(cpp_is_named_as_llvm_names_it, Host, Tool("llvm-symbolizer"), Tool("c++"));
fn cpp_is_named_as_llvm_names_it() {
    assert_agreement(&compile("c++", "templates.cpp", &["-O2", "-g", "-std=c++17"]));
}

case!(rust_is_named_as_llvm_names_it, Host, Tool("llvm-symbolizer"), Tool("rustc"));
fn rust_is_named_as_llvm_names_it() {
    assert_agreement(&compile("rustc", "generics.rs", &["-O", "-g", "--edition=2021", "-Clink-arg=-Wl,--build-id"]));
}

case!(gos_own_table_says_what_its_dwarf_says, Host, Tool("llvm-symbolizer"), Tool("go"));
fn gos_own_table_says_what_its_dwarf_says() {
    let scratch = Scratch::new();
    super::shell(&scratch, &format!("go build -ldflags='-B 0x12345678' -o app {:?}", workload_source("named.go")));
    assert_agreement(scratch.path("app").to_str().unwrap());
}

case!(code_that_the_linker_discarded_lends_no_lines, Host, Tool("cc"), Tool("ld.lld"));
fn code_that_the_linker_discarded_lends_no_lines() {
    for linker in ["-fuse-ld=bfd", "-fuse-ld=lld"] {
        let path = c("named", &["-DWITH_UNUSED", "-ffunction-sections", "-Wl,--gc-sections,--build-id", linker]);
        let bytes = fs::read(&path).unwrap();
        let elf = object::File::parse(&*bytes).unwrap();
        let (text, outer) = (elf.section_by_name(".text").unwrap(), elf.symbol_by_name("outer").unwrap());
        let start = outer.address() - text.address() + text.file_range().unwrap().0;
        let offsets = Vec::from_iter(start..start + outer.size());
        let chains = by_spent(&Scratch::new(), &path, &offsets);
        let unused = super::line_of("named.c", "unused").unwrap();
        assert!(
            chains.iter().all(|chain| chain[0].0 == "outer" && chain.iter().all(|at| at.2 != unused)),
            "{chains:?}"
        );
        let hot = super::line_of("named.c", "inner").unwrap();
        assert!(chains.iter().any(|chain| chain.last().is_some_and(|at| (&*at.0, at.2) == ("inner", hot))));
    }
}
