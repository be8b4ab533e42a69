//! The flags that say where debug files are.
