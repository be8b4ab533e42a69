//! What differs by the CPU's architecture, and sampling on its own counter.

mod arm64;
mod cycles;
mod foreign;
mod nmi;
