//! What is recorded of processes, their arguments and their mappings.
