//! The ledger, waits, wakers and system calls.
