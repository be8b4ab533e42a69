//! The files that `spent` writes, and the COMMAND that it runs, come to no harm.
