//! Works out how much a pipe takes without blocking. A write that blocks half-way would leave part
//! of a line behind if the command were stopped.
//!
//! A pipe tells how many bytes it holds, but its room is counted in pages, and each write may start
//! a new one. So the sizes of the unread writes are kept.

use std::collections::VecDeque;

/// The unit in which a pipe keeps its bytes. One that can be written at all takes this much whole.
pub const PIPE_PAGE_BYTES: usize = 4096;

pub struct PipeRoom {
    capacity_pages: usize,
    /// The size of each write that has not been read in full, the oldest first.
    writes: VecDeque<usize>,
    /// What those writes have in all.
    bytes: usize,
    pages: usize,
}

impl PipeRoom {
    pub fn new(capacity_bytes: usize) -> Self {
        Self {
            capacity_pages: capacity_bytes / PIPE_PAGE_BYTES,
            writes: VecDeque::new(),
            bytes: 0,
            pages: 0,
        }
    }

    pub fn note_written(&mut self, bytes: usize) {
        self.writes.push_back(bytes);
        self.bytes += bytes;
        self.pages += bytes.div_ceil(PIPE_PAGE_BYTES);
    }

    /// How many bytes fit a writable pipe that holds `unread_bytes`.
    pub fn free_bytes(&mut self, unread_bytes: usize) -> usize {
        while let Some(read) =
            self.writes.pop_front_if(|oldest| self.bytes - *oldest >= unread_bytes)
        {
            self.bytes -= read;
            self.pages -= read.div_ceil(PIPE_PAGE_BYTES);
        }
        let pages_read_of_oldest = self.bytes.saturating_sub(unread_bytes) / PIPE_PAGE_BYTES;
        let used_pages = self.pages - pages_read_of_oldest;
        self.capacity_pages.saturating_sub(used_pages).max(1) * PIPE_PAGE_BYTES
    }
}

#[cfg(test)]
mod tests {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    use rustix::io::{ioctl_fionread, read, write};
    use rustix::pipe::{PipeFlags, fcntl_getpipe_size, pipe_with};

    use super::*;

    #[test]
    fn a_real_pipe_takes_whatever_is_said_to_fit() {
        let (reader, writer) = pipe_with(PipeFlags::NONBLOCK).unwrap();
        let capacity = fcntl_getpipe_size(&writer).unwrap();
        let mut room = PipeRoom::new(capacity);
        let mut bytes = vec![0; capacity];
        let mut random = fastrand::Rng::with_seed(1);
        assert_eq!(room.free_bytes(0), capacity);
        for _ in 0..20_000 {
            let mut watched = [PollFd::new(&writer, PollFlags::OUT)];
            if poll(&mut watched, Some(&Timespec::default())).unwrap() == 1 {
                let free = room.free_bytes(ioctl_fionread(&writer).unwrap() as usize);
                let size = free.min(random.usize(1..capacity) >> random.u8(..4)).max(1);
                assert_eq!(write(&writer, &bytes[..size]), Ok(size));
                room.note_written(size);
            }
            read(&reader, &mut bytes[..random.usize(1..capacity / 4)]).unwrap();
        }
    }
}
