//! The interned tables of frames, stacks and threads, from one or more recordings.
