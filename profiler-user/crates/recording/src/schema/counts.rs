//! Execution counts.

use prost::Message;

/// How often one function, and each part of it, ran. An absent count is unknown, which is not 0.
#[derive(Clone, PartialEq, Message)]
pub struct FunctionCounts {
    /// The frame of its first instruction.
    #[prost(uint32, tag = "1")]
    pub frame: u32,
    #[prost(uint64, optional, tag = "2")]
    pub calls: Option<u64>,
    #[prost(message, repeated, tag = "3")]
    pub blocks: Vec<BlockCount>,
    #[prost(message, repeated, tag = "4")]
    pub lines: Vec<LineCount>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct BlockCount {
    /// The frame of its first instruction.
    #[prost(uint32, tag = "1")]
    pub frame: u32,
    #[prost(uint32, tag = "2")]
    pub bytes: u32,
    #[prost(uint64, optional, tag = "3")]
    pub count: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct LineCount {
    #[prost(string, tag = "1")]
    pub file: String,
    #[prost(uint32, tag = "2")]
    pub line: u32,
    #[prost(uint64, optional, tag = "3")]
    pub count: Option<u64>,
}
