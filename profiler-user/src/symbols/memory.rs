//! Answers kept between calls.
