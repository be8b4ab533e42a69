//! A process's machine code, as one walk sees it: from its files, and from its memory where it is generated.

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use spent_ebpf::records::{Leaf, MEMORY_PAGE};
use spent_recording::{Address, FileOffset, Tid};
use spent_sys::task;

use crate::process::{MappedFile, Mapping, Process};

/// The most that is read for one walk.
const MAX_PAGES: usize = 256;

pub trait ReadCode {
    /// Fills `to` from the start, and returns with how many bytes.
    fn read(&mut self, address: u64, to: &mut [u8]) -> usize;
}

pub struct Text<'a> {
    pub process: &'a Process,
    pub tid: Tid,
    /// Its code is as it was at the sample, and is all there is once the process has gone.
    pub leaf: Option<&'a Leaf>,
    /// By address; empty for a page that can't be read.
    pages: Vec<(u64, Vec<u8>)>,
}

impl<'a> Text<'a> {
    pub fn new(process: &'a Process, tid: Tid, leaf: Option<&'a Leaf>) -> Self {
        Self { process, tid, leaf: leaf.filter(|leaf| leaf.code != [0; 64]), pages: Vec::new() }
    }

    /// A register or a word of the stack may hold anything, so it is a plain number until it is found here.
    pub fn mapping_at(&self, word: u64) -> Option<&'a Mapping> {
        self.process.mappings.find(Address(word))
    }

    /// The file that is mapped at an address, and the offset in it.
    pub fn file_at(&self, word: u64) -> Option<(&'a Arc<MappedFile>, FileOffset)> {
        let mapping = self.mapping_at(word)?;
        Some((mapping.file()?, mapping.file_offset(Address(word))))
    }

    fn load(&self, start: u64) -> Option<Vec<u8>> {
        let mapping = self.mapping_at(start)?;
        let mut page = vec![0; MEMORY_PAGE as usize];
        match mapping.file() {
            Some(file) => {
                _ = file.binary.as_ref()?.file.read_at(&mut page, mapping.file_offset(Address(start)).0).ok()?
            }
            None if self.process.has_ended() => return None,
            None => {
                let threads = [self.tid, self.process.pid().main_thread()];
                threads.into_iter().find(|&tid| task::read_memory(tid, Address(start), &mut page))?;
            }
        }
        let at_leaf = self.leaf.and_then(|leaf| Some((leaf, page.get(leaf.cursor.pc.checked_sub(start)? as usize..)?)));
        let was_replaced = at_leaf.is_some_and(|(leaf, now)| now.iter().zip(&leaf.code[..4]).any(|(a, b)| a != b));
        (!was_replaced).then_some(page)
    }

    fn rest_of_page(&mut self, address: u64) -> &[u8] {
        let start = address - address % MEMORY_PAGE;
        let mut index = self.pages.iter().rposition(|page| page.0 == start);
        if index.is_none() && self.pages.len() < MAX_PAGES {
            index = Some(self.pages.len());
            self.pages.push((start, self.load(start).unwrap_or_default()));
        }
        let in_page = index.and_then(|index| self.pages[index].1.get((address - start) as usize..));
        let in_leaf = || self.leaf.and_then(|leaf| leaf.code.get(address.checked_sub(leaf.cursor.pc)? as usize..));
        in_page.filter(|rest| !rest.is_empty()).or_else(in_leaf).unwrap_or_default()
    }
}

impl ReadCode for Text<'_> {
    fn read(&mut self, address: u64, to: &mut [u8]) -> usize {
        let mut done = 0;
        while done < to.len() {
            let rest = self.rest_of_page(address.wrapping_add(done as u64));
            let length = rest.len().min(to.len() - done);
            if length == 0 {
                break;
            }
            to[done..][..length].copy_from_slice(&rest[..length]);
            done += length;
        }
        done
    }
}

/// Code at address 0.
#[cfg(test)]
impl ReadCode for Vec<u8> {
    fn read(&mut self, address: u64, to: &mut [u8]) -> usize {
        std::io::Read::read(&mut self.get(address as usize..).unwrap_or_default(), to).unwrap()
    }
}
