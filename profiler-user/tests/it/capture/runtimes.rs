//! Stacks and names of Go, musl, Rust, C++ and JIT runtimes.
