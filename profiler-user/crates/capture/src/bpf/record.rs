//! A record from the programs, split into its parts.

use bytemuck::Pod;
use spent_ebpf::exec::Exec;
use spent_ebpf::ledger::Ledger;
use spent_ebpf::records::{Header, Leaf, ThreadEnd, Unfinished, UserFrame, WaitDetails, ending, kind};

/// Every part of a record is a whole number of words.
pub struct Record(Box<[u64]>);

const fn words<T>() -> usize {
    size_of::<T>() / 8
}

fn front<T: Pod>(from: &[u64]) -> &T {
    bytemuck::from_bytes(bytemuck::cast_slice(&from[..words::<T>()]))
}

impl Record {
    pub(super) fn new(bytes: &[u8]) -> Self {
        let mut words = vec![0u64; bytes.len() / 8].into_boxed_slice();
        let to: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
        to.copy_from_slice(&bytes[..to.len()]);
        Self(words)
    }

    /// Splits the task iterator's output, whose records have no copy of the stack.
    pub(super) fn split_all(mut bytes: &[u8]) -> Vec<Self> {
        let mut records = Vec::new();
        while let Some(header) = bytes.get(..size_of::<Header>()).map(bytemuck::pod_read_unaligned::<Header>) {
            let frames = usize::from(header.kernel_frames + header.user_frames);
            let unfinished = if header.ending == ending::UNFINISHED { words::<Unfinished>() } else { 0 };
            let length = 8 * (words::<Header>() + words::<WaitDetails>() + frames + unfinished);
            let Some((record, rest)) = bytes.split_at_checked(length) else { break };
            records.push(Self::new(record));
            bytes = rest;
        }
        records
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    pub fn header(&self) -> &Header {
        front(&self.0)
    }

    /// Of a wait or a thread.
    pub fn details(&self) -> &WaitDetails {
        front(&self.0[words::<Header>()..])
    }

    /// Of a thread's end.
    pub fn last_ledger(&self) -> &Ledger {
        &front::<ThreadEnd>(&self.0).ledger
    }

    /// Of an exec.
    pub fn exec(&self) -> &Exec {
        front(&self.0)
    }

    fn after_details(&self) -> &[u64] {
        let has_details = matches!(self.header().kind, kind::WAIT | kind::THREAD);
        &self.0[words::<Header>() + if has_details { words::<WaitDetails>() } else { 0 }..]
    }

    pub fn kernel_frames(&self) -> &[u64] {
        &self.after_details()[..self.header().kernel_frames.into()]
    }

    pub fn user_frames(&self) -> &[UserFrame] {
        let after_kernel_frames = &self.after_details()[self.header().kernel_frames.into()..];
        bytemuck::cast_slice(&after_kernel_frames[..self.header().user_frames.into()])
    }

    /// Where the kernel's walk stopped, and the copy of the stack.
    pub fn unfinished(&self) -> Option<(&Unfinished, &[u64])> {
        let rest = &self.after_details()[(self.header().kernel_frames + self.header().user_frames).into()..];
        let rest = &rest[..rest.len() - self.leaf().map_or(0, |_| words::<Leaf>())];
        (rest.len() >= words::<Unfinished>()).then(|| (front(rest), &rest[words::<Unfinished>()..]))
    }

    pub fn leaf(&self) -> Option<&Leaf> {
        (self.header().has_leaf != 0).then(|| front(&self.0[self.0.len() - words::<Leaf>()..]))
    }
}
