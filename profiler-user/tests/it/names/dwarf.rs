//! What DWARF says of a function, and what it must not be believed to say.

use std::collections::BTreeSet;
use std::os::unix::fs::FileExt;

use object::ObjectSection;

use super::synthetic::*;
use super::*;

const DISCARDED: &str = r#"
static inline __attribute__((always_inline)) void ghost(void) { __asm__ volatile(".fill 30000, 1, 0x90"); }
void discarded(void) { ghost(); }
"#;

case!(discarded_code_lends_no_name_to_code_without_dwarf, Host, Tool("cc"));
fn discarded_code_lends_no_name_to_code_without_dwarf() {
    let command = "cc -c main.c; cc -O2 -g -ffunction-sections -Wl,--gc-sections main.o discarded.c";
    let scratch = built(&[("main.c", "int main(void) { return 0; }"), ("discarded.c", DISCARDED)], command);
    for chain in chains_of(&scratch, "main") {
        assert_eq!((functions(&chain), chain[0].line), (vec!["main"], 0));
    }
}

case!(discarded_code_lends_nothing_to_its_neighbours, Host, Tool("cc"));
fn discarded_code_lends_nothing_to_its_neighbours() {
    // A binary search among two entries ends at the second, and among many, at any.
    let copies = String::from_iter((0..9).map(|number| format!("void discarded{number}(void) {{ ghost(); }}\n")));
    let source = format!("int main(void) {{ return 0; }}{DISCARDED}{copies}");
    for version in [4, 5] {
        let command = format!("cc -O1 -gdwarf-{version} -ffunction-sections -Wl,--gc-sections main.c");
        for chain in chains_of(&built(&[("main.c", &source)], &command), "main") {
            assert_eq!((functions(&chain), chain[0].line), (vec!["main"], 1));
        }
    }
}

case!(a_bad_row_costs_only_its_line, Host, Tool("cc"));
fn a_bad_row_costs_only_its_line() {
    let scratch = with_app(&["-gdwarf-4"]);
    let mut bytes = fs::read(scratch.path("app")).unwrap();
    let table = object::File::parse(&*bytes).unwrap().section_by_name(".debug_line").unwrap().file_range().unwrap().0;
    let header_length = u32::from_le_bytes(*bytes[table as usize + 6..].first_chunk().unwrap());
    // Each instruction that goes back to file 1, named.c, now asks for a file that the table lacks.
    let length = u32::from_le_bytes(*bytes[table as usize..].first_chunk().unwrap());
    let program = &mut bytes[table as usize..][10 + header_length as usize..4 + length as usize];
    let switches = Vec::from_iter((1..program.len()).filter(|&at| program[at - 1..=at] == [4, 1]));
    assert!(!switches.is_empty());
    switches.into_iter().for_each(|at| program[at] = 99);
    fs::write(scratch.path("app"), bytes).unwrap();

    let chains = chains_of(&scratch, "outer");
    assert!(chains.iter().all(|chain| chain[0].function == "outer"), "{chains:?}");
    let hot = chains.iter().find(|chain| functions(chain) == ["outer", "inner"]).unwrap();
    assert_eq!((Some(hot[0].line), hot[1].line), (line_of("named.c", "outer"), 0));
    assert!(chains.iter().any(|chain| chain.last().is_some_and(|at| at.file.ends_with("spin.h") && at.line > 0)));
}

case!(inlined_methods_and_lambdas_have_their_scope, Host, Tool("g++"));
fn inlined_methods_and_lambdas_have_their_scope() {
    for flags in ["", "-flto", "-gsplit-dwarf"] {
        let scratch =
            built(&[], &format!("g++ -O1 -fno-inline -g -rdynamic {flags} {:?}", workload_source("scopes.cpp")));
        let inlined = chains_of(&scratch, "caller").into_iter().filter_map(|chain| chain.get(1).cloned());
        let inlined = Vec::from_iter(inlined);
        let expected = [
            "(anonymous namespace)::Printer::step",
            "(anonymous namespace)::Reader::step",
            "caller::{lambda#1}::operator()",
            "caller::{lambda#2}::operator()",
        ];
        assert_eq!(BTreeSet::from_iter(functions(&inlined)), expected.into(), "{flags}");
        for (place, class) in inlined.iter().zip(["Reader", "Printer"]) {
            assert_eq!(Some(place.start_line), line_of("scopes.cpp", class), "{flags}");
        }
    }
}

/// In the workloads, a function starts one line above its marked line, or two if that is in a loop.
#[track_caller]
fn assert_start_lines(chains: &[Chain], source: &str) {
    let hot = chains.iter().find(|chain| chain.len() == 2 && chain[1].function.ends_with("inner")).unwrap();
    let expected = [line_of(source, "outer").unwrap() - 2, line_of(source, "inner").unwrap() - 1];
    assert_eq!([hot[0].start_line, hot[1].start_line], expected);
}

case!(functions_have_the_place_of_their_declaration, Host, Tool("cc"));
fn functions_have_the_place_of_their_declaration() {
    let chains = chains_of(&with_app(&[]), "outer");
    assert_start_lines(&chains, "named.c");
    for place in chains.iter().flatten() {
        let file = if ["outer", "inner"].contains(&&*place.function) { "named.c" } else { "spin.h" };
        assert_eq!(place.start_file, workload_source(file), "{place:?}");
    }
}

case!(go_functions_have_their_start_line, Host, Tool("go"));
fn go_functions_have_their_start_line() {
    let scratch = Scratch::new();
    shell(&scratch, &format!("go build -ldflags='-w -B 0x12345678' -o app {:?}", workload_source("named.go")));
    let chains = chains_of(&scratch, "main.outer");
    // The table has these lines from Go 1.20 on. Before that, other data is in their place.
    match shell(&scratch, "go list -f '{{context.ReleaseTags}}' runtime").stdout.contains("go1.20") {
        true => assert_start_lines(&chains, "named.go"),
        false => assert!(chains.iter().all(|chain| chain[0].function == "main.outer" && chain[0].start_line == 0)),
    }
}

case!(a_containers_huge_dwarf_gives_lines, Host, Root, Tool("cc"), Check(lacks_containers));
fn a_containers_huge_dwarf_gives_lines() {
    // Moves the strings to the end of the file, and lets a hole make them 300 MiB long.
    let (scratch, size) = (with_app(&[]), 300u64 << 20);
    let bytes = fs::read(scratch.path("app")).unwrap();
    let elf = object::File::parse(&*bytes).unwrap();
    let (strings, end) = (elf.section_by_name(".debug_str").unwrap(), bytes.len() as u64);
    let header = u64::from_le_bytes(*bytes[0x28..].first_chunk().unwrap()) + 64 * strings.index().0 as u64;
    let file = fs::File::options().write(true).open(scratch.path("app")).unwrap();
    file.write_all_at(strings.data().unwrap(), end).unwrap();
    file.write_all_at(&[end, size].map(u64::to_le_bytes).concat(), header + 24).unwrap();
    file.set_len(end + size).unwrap();
    drop(file);
    assert_lines(&record_in_container(&scratch, "cp app $ROOT/usr/bin/app", "/usr/bin/app 300"));
}
