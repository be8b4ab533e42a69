//! Symbols, lines, debug files and runtimes.
