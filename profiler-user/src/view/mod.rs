//! Text and HTML views. Each gets a result and a `Write`.
