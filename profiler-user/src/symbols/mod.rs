//! Names for frames: functions, source lines and inline chains.
