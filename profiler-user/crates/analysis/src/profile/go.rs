//! What the names of Go's functions tell.

/// The first parts of the standard library's import paths.
const STANDARD: &[&str] = &[
    "archive",
    "bufio",
    "bytes",
    "cmp",
    "compress",
    "container",
    "context",
    "crypto",
    "database",
    "debug",
    "embed",
    "encoding",
    "errors",
    "expvar",
    "flag",
    "fmt",
    "go",
    "hash",
    "html",
    "image",
    "index",
    "internal",
    "io",
    "iter",
    "log",
    "maps",
    "math",
    "mime",
    "net",
    "os",
    "path",
    "plugin",
    "reflect",
    "regexp",
    "runtime",
    "slices",
    "sort",
    "strconv",
    "strings",
    "sync",
    "syscall",
    "testing",
    "text",
    "time",
    "unicode",
    "unique",
    "vendor",
    "weak",
];

pub fn is_standard(function: &str) -> bool {
    // A path such as `go.etcd.io/etcd` starts with a host's name. Type arguments may have paths of their own.
    let name = function.split(['[', '(']).next().unwrap_or(function);
    name.split_once('/').or_else(|| name.split_once('.')).is_some_and(|(first, _)| STANDARD.contains(&first))
}

/// For a function literal, or the wrapper that a `go` statement makes, the function that has it. Else itself.
pub fn enclosing(mut function: &str) -> &str {
    let is_made = |part: &str| part.trim_start_matches("func").trim_start_matches("gowrap").parse::<u32>().is_ok();
    while let Some((outer, _)) = function.rsplit_once('.').filter(|(_, last)| is_made(last)) {
        function = outer;
    }
    function
}

/// The wrapper that the compiler makes for `value.Method`.
pub fn is_method_value(function: &str) -> bool {
    function.ends_with("-fm")
}

pub fn is_anonymous(function: &str) -> bool {
    enclosing(function) != function
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standard_library_is_told_from_modules_with_like_names() {
        for name in ["sync.(*Mutex).Lock", "net/http.(*conn).serve", "slices.Sort[go.shape.[]example.com/a.T]"] {
            assert!(is_standard(name), "{name}");
        }
        for name in ["main.main", "go.etcd.io/etcd/server.Run", "shop/net.Dial", "image.example.com/x.F", "log"] {
            assert!(!is_standard(name), "{name}");
        }
    }
}
