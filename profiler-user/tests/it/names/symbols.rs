//! What a symbol table says: labels, functions that share their code or their name, and mangled names.

use super::synthetic::*;
use super::*;

fn only_name(scratch: &Scratch, symbol: &str) -> String {
    chains_of(scratch, symbol)[0][0].function.clone()
}

case!(a_label_within_an_assembly_function_has_the_functions_name, Host, X86, Tool("cc"));
fn a_label_within_an_assembly_function_has_the_functions_name() {
    // As nasm writes them: no symbol has a type or a size.
    let source = ".globl main\nmain: nop\nmain.again: nop\n\"..@7.skip\": nop\nmain.done: ret\nmainly: ret\n";
    let scratch = built(&[("main.s", source)], "cc -Wa,--noexecstack main.s");
    let start = offsets_of(&scratch, "app", "main")[0].start;
    let names = Vec::from_iter(symbolize(&scratch, "app", start..start + 5).into_iter().flatten());
    assert_eq!(functions(&names), ["main", "main", "main", "main", "mainly"]);
}

case!(folded_functions_are_all_named_and_aliases_are_not, Host, Tool("cc"), Tool("ld.lld"));
fn folded_functions_are_all_named_and_aliases_are_not() {
    let source = r#"
        int width(int x) { return x * 3 + 1; }
        int height(int x) { return x * 3 + 1; }
        int fetch(int x) { return x * 5 + 2; }
        int __fetch(int) __attribute__((alias("fetch"))), fetch64(int) __attribute__((alias("fetch")));
        int get(int) __attribute__((weak, alias("fetch")));
        int main(void) { return 0; }"#;
    let scratch = built(&[("main.c", source)], "cc -O1 -g -ffunction-sections -fuse-ld=lld -Wl,--icf=all main.c");
    assert_eq!(only_name(&scratch, "width"), "height or width");
    assert_eq!(only_name(&scratch, "get"), "fetch");
}

case!(static_namesakes_have_their_files_with_or_without_dwarf, Host, Tool("cc"));
fn static_namesakes_have_their_files_with_or_without_dwarf() {
    let unit = |value: u32| format!("__attribute__((used)) static int step(void) {{ return {value}; }}");
    let main = "int step(void) { return 3; } int main(void) { return 0; }";
    for (flags, global) in [("-g", "main.c"), ("", "app")] {
        let scratch = built(&[("a.c", &unit(1)), ("b.c", &unit(2)), ("main.c", main)], &format!("cc {flags} *.c"));
        let starts = offsets_of(&scratch, "app", "step").into_iter().map(|offsets| offsets.start);
        let chains = symbolize(&scratch, "app", starts);
        let files = chains.iter().map(|chain| chain[0].start_file.file_name().unwrap());
        assert_eq!(Vec::from_iter(files), ["a.c", "b.c", global]);
    }
}

case!(names_that_stay_mangled_are_counted, Host, Root, Tool("cc"));
fn names_that_stay_mangled_are_counted() {
    let profile = with_app(&["-DOUTER=_Z99broken"]).record(&["--", "./app"]);
    assert_eq!(profile.count("mangled_functions"), 1.0);
}
