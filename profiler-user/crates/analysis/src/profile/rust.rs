//! Tells a Rust program's own code from that of the standard library and of its async executor.

const STANDARD: &[&str] = &["std", "core", "alloc", "hashbrown", "__rustc", "panic_unwind", "std_detect"];
const EXECUTORS: &[&str] = &[
    "tokio",
    "mio",
    "parking_lot",
    "parking_lot_core",
    "futures_core",
    "futures_executor",
    "futures_lite",
    "futures_task",
    "futures_util",
    "async_executor",
    "async_global_executor",
    "async_io",
    "async_std",
    "async_task",
    "smol",
];
/// How the functions that run tasks start.
const SCHEDULERS: [&str; 3] = ["tokio::runtime::", "async_executor::", "futures_executor::"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rust {
    /// The program's, or that of a crate that it uses.
    Own,
    /// The standard library's or the executor's.
    Runtime,
}

/// The crate of the first path in a name, such as `a` in `<&mut a::B as c::D>::e`.
fn first_crate(name: &str) -> Option<&str> {
    let (before, _) = name.split_once("::")?;
    before.rsplit(|letter: char| !letter.is_alphanumeric() && letter != '_').next()
}

fn is_runtimes_file(file: &str) -> bool {
    let is_executors = |folder: &str| {
        folder.rsplit_once('-').is_some_and(|(name, version)| {
            version.starts_with(|digit: char| digit.is_ascii_digit()) && EXECUTORS.contains(&&*name.replace('-', "_"))
        })
    };
    ["/rustc/", "/rust/deps/"].iter().any(|start| file.starts_with(start))
        || ["/library/std/src/", "/library/core/src/", "/library/alloc/src/"].iter().any(|part| file.contains(part))
        || file.split('/').any(is_executors)
}

impl Rust {
    /// For a native function. `file` is that of its line, or empty. `None` for another language.
    pub fn of(name: &str, file: &str) -> Option<Self> {
        // A C++ name ends in its parameters.
        let is_rust = if file.is_empty() {
            name.contains("::") && name.rfind(')') <= name.rfind('>')
        } else {
            file.ends_with(".rs")
        };
        if !is_rust {
            return name.starts_with("__rust_").then_some(Self::Runtime);
        }
        let is_runtimes = match first_crate(name) {
            // A line can be in a macro's file, so a plain path tells more. The type of a trait's method tells less.
            _ if !file.is_empty() && name.starts_with('<') && name.contains(" as ") => is_runtimes_file(file),
            Some(name) => name.is_empty() || STANDARD.contains(&name) || EXECUTORS.contains(&name),
            None => is_runtimes_file(file),
        };
        Some(if is_runtimes { Self::Runtime } else { Self::Own })
    }
}

/// Whether it tells what the executor itself is at. A stack with none of the program's own frames keeps these.
pub fn is_landmark(name: &str) -> bool {
    const ENDINGS: [&str; 6] = ["::Context::run", "::Inner::run", "::block_on", "::park", "::turn", "::steal_work"];
    is_scheduler(name) && ENDINGS.iter().any(|ending| name.replace('>', "").ends_with(ending))
}

pub fn is_scheduler(name: &str) -> bool {
    SCHEDULERS.iter().any(|start| name.trim_start_matches('<').starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_known_by_its_path_and_else_by_its_file() {
        const STD: &str = "/rustc/0a1b/library/core/src/num/mod.rs";
        for (name, file, expected) in [
            ("<u64>::wrapping_add", "", Some(Rust::Runtime)),
            ("wrapping_add", STD, Some(Rust::Runtime)),
            ("<&tokio::net::TcpStream as core::fmt::Debug>::fmt", "", Some(Rust::Runtime)),
            ("poll", "/home/a/.cargo/registry/src/index/futures-util-0.3.1/src/lib.rs", Some(Rust::Runtime)),
            ("shop::checkout::{{closure}}", STD, Some(Rust::Own)),
            ("<alloc::vec::Vec<u8> as shop::Encode>::encode", "src/main.rs", Some(Rust::Own)),
            ("<shop::Job as core::future::future::Future>::poll", "", Some(Rust::Own)),
            ("std::vector<int>::push_back(int const&)", "", None),
            ("core::Engine::run", "engine.cpp", None),
            ("malloc", "", None),
        ] {
            assert_eq!(Rust::of(name, file), expected, "{name}");
        }
    }
}
