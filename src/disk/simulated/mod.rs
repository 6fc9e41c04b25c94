//! The back end for tests: a disk in memory that takes a random time over everything, makes short
//! transfers, and loses whatever it may when the power is cut. All of it follows from a seed.

mod contents;
mod names;

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;

use self::contents::Contents;
use self::names::{Names, Node};
use super::{AlignedBuf, Disk, Entry, Handle, Mode, Pending, SECTOR};

#[derive(Clone)]
pub struct Simulated(Rc<RefCell<State>>);

struct State {
    rng: Rng,
    names: Names,
    /// Syncs of paths that contain this report success and do nothing.
    skipped_syncs: Option<&'static str>,
    bytes_read: usize,
}

impl Simulated {
    pub const ROOT: &str = "/";

    pub fn new(seed: u64) -> Self {
        let (rng, names) = (Rng::with_seed(seed), Names::default());
        Self(Rc::new(RefCell::new(State { rng, names, skipped_syncs: None, bytes_read: 0 })))
    }

    /// Keeps what was synced and a random part of the rest. Drop the tasks that use the disk first.
    pub fn cut_power(&self) {
        let State { rng, names, .. } = &mut *self.0.borrow_mut();
        names.cut_power(rng);
    }

    /// Behaves as if the code never synced a path that contains `part`.
    pub fn skip_syncs_of(&self, part: &'static str) {
        self.0.borrow_mut().skipped_syncs = Some(part);
    }

    pub fn bytes_read(&self) -> usize {
        self.0.borrow().bytes_read
    }

    fn syncs(&self, path: &Path) -> bool {
        self.0.borrow().skipped_syncs.is_none_or(|part| !path.to_string_lossy().contains(part))
    }

    /// Usually short and now and then long, so that operations overtake each other.
    async fn pause(&self) {
        let millis = {
            let rng = &mut self.0.borrow_mut().rng;
            if rng.u8(..16) == 0 { rng.u64(..20) } else { rng.u64(..3) }
        };
        tokio::time::sleep(Duration::from_millis(millis)).await;
    }

    /// Lets `effect` happen at some moment between the call and its completion.
    fn run<T: 'static>(
        &self,
        effect: impl FnOnce(&mut State) -> io::Result<T> + 'static,
    ) -> Pending<T> {
        let disk = self.clone();
        Box::pin(async move {
            disk.pause().await;
            let result = effect(&mut disk.0.borrow_mut());
            disk.pause().await;
            result
        })
    }
}

impl Disk for Simulated {
    fn open(&self, path: PathBuf, mode: Mode) -> Pending<(Box<dyn Handle>, u64)> {
        let (disk, syncs) = (self.clone(), self.syncs(&path));
        self.run(move |state| {
            if mode.create && state.names.find(&path).is_err() {
                state.names.create(&path, Node::File(Rc::default()))?;
            }
            let Node::File(contents) = state.names.find(&path)? else {
                return Err(ErrorKind::IsADirectory.into());
            };
            let len = contents.borrow().bytes().len() as u64;
            Ok((Box::new(SimulatedFile { disk, contents, direct: mode.direct, syncs }) as _, len))
        })
    }

    fn list(&self, dir: PathBuf) -> Pending<Vec<Entry>> {
        self.run(move |state| state.names.list(&dir))
    }

    fn create_dir(&self, dir: PathBuf) -> Pending<()> {
        self.run(move |state| state.names.create_dir(&dir))
    }

    fn sync_dir(&self, dir: PathBuf) -> Pending<()> {
        let (syncs, before) = (self.syncs(&dir), self.0.borrow().names.changes_made());
        self.run(move |state| if syncs { state.names.sync(&dir, before) } else { Ok(()) })
    }

    fn rename(&self, from: PathBuf, to: PathBuf) -> Pending<()> {
        self.run(move |state| state.names.rename(&from, &to))
    }

    fn remove(&self, file: PathBuf) -> Pending<()> {
        self.run(move |state| state.names.remove(&file))
    }

    fn remove_dir(&self, dir: PathBuf) -> Pending<()> {
        self.remove(dir)
    }
}

struct SimulatedFile {
    disk: Simulated,
    contents: Rc<RefCell<Contents>>,
    direct: bool,
    syncs: bool,
}

impl SimulatedFile {
    /// Checks a transfer's alignment, and now and then makes it short.
    fn transfer(&self, at: u64, spans: &[(usize, usize)]) -> usize {
        let unit = if self.direct { SECTOR } else { 1 };
        let aligned = spans.iter().all(|(address, len)| (address | len).is_multiple_of(unit));
        assert!(aligned && (at as usize).is_multiple_of(unit), "direct I/O is not aligned");
        let len: usize = spans.iter().map(|(_, len)| len).sum();
        let rng = &mut self.disk.0.borrow_mut().rng;
        if rng.u8(..32) == 0 { rng.usize(1..=len / unit) * unit } else { len }
    }
}

impl Handle for SimulatedFile {
    fn read(&self, at: u64, len: usize, mut buf: AlignedBuf) -> Pending<AlignedBuf> {
        let len = self.transfer(at, &[(buf.spare().as_ptr().addr(), len)]);
        let contents = self.contents.clone();
        self.disk.run(move |state| {
            let contents = contents.borrow();
            let rest = contents.bytes().get(at as usize..).unwrap_or_default();
            buf.extend(&rest[..len.min(rest.len())]);
            state.bytes_read += len;
            Ok(buf)
        })
    }

    fn write(&self, at: u64, pieces: Vec<Bytes>, durable: bool) -> Pending<usize> {
        let spans: Vec<_> = pieces.iter().map(|it| (it.as_ptr().addr(), it.len())).collect();
        let len = self.transfer(at, &spans);
        let (contents, durable) = (self.contents.clone(), durable && self.syncs);
        let written = self.disk.run(move |_| {
            let change = contents.borrow_mut().write(at as usize, &pieces.concat()[..len]);
            Ok((contents, change))
        });
        Box::pin(async move {
            let (contents, change) = written.await?;
            if durable {
                contents.borrow_mut().sync(change..change + 1);
            }
            Ok(len)
        })
    }

    fn sync(&self) -> Pending<()> {
        let contents = self.contents.clone();
        let before = if self.syncs { contents.borrow().changes_made() } else { 0 };
        self.disk.run(move |_| {
            contents.borrow_mut().sync(0..before);
            Ok(())
        })
    }

    fn reserve(&self, _: Range<u64>) -> Pending<()> {
        self.disk.run(|_| Ok(()))
    }

    fn set_len(&self, len: u64) -> Pending<()> {
        let contents = self.contents.clone();
        self.disk.run(move |_| {
            contents.borrow_mut().set_len(len as usize);
            Ok(())
        })
    }

    fn is_nameless(&self) -> Pending<bool> {
        let contents = self.contents.clone();
        self.disk.run(move |state| Ok(!state.names.has_name_for(&contents)))
    }
}
