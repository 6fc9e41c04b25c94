//! The back end for tests: a disk in memory that takes a random time over everything, makes short
//! transfers, fails as it is told to, and loses whatever it may when the power is cut. All of it
//! follows from a seed.

// The fuzz targets use only a part of it.
#![cfg_attr(not(test), allow(dead_code))]

mod contents;
mod faults;
mod file;
mod names;

use std::cell::{RefCell, RefMut};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use tokio::sync::oneshot;

#[cfg(test)]
pub use self::faults::Reservations;
pub use self::faults::{DiskCall, Faults};
use self::file::SimulatedFile;
use self::names::{Names, Node};
use super::{BLOCK, Disk, Entry, Handle, Mode, NameChange, Pending, Sharing, SyncPoint, Volume};

#[derive(Clone)]
pub struct Simulated(Rc<RefCell<State>>);

struct State {
    rng: Rng,
    names: Names,
    faults: Faults,
    /// The sync that is left out.
    skipped: Option<SyncPoint>,
    /// The sync that a test is waiting for. Dropping the sender wakes the test.
    awaited: Option<(SyncPoint, oneshot::Sender<()>)>,
    bytes_read: usize,
    bytes_written: usize,
    /// The calls on paths outside `.sapwood`, which are those of partitions.
    partition_calls: usize,
}

impl State {
    fn maybe_fail(&mut self, call: DiskCall, path: &Path) -> io::Result<()> {
        self.partition_calls += usize::from(!path.iter().any(|part| part == ".sapwood"));
        self.faults.inject(call, path, &mut self.rng)
    }

    /// Gives back the blocks of whatever is at `path`.
    fn release(&mut self, path: &Path) {
        for contents in self.names.files_under(path) {
            self.faults.release(&mut contents.borrow_mut().blocks, 0);
        }
    }
}

impl Simulated {
    pub const ROOT: &str = "/";

    pub fn new(seed: u64) -> Self {
        let (names, faults, skipped, awaited, bytes_read) = Default::default();
        let rng = Rng::with_seed(seed);
        let state = State {
            rng,
            names,
            faults,
            skipped,
            awaited,
            bytes_read,
            bytes_written: 0,
            partition_calls: 0,
        };
        Self(Rc::new(RefCell::new(state)))
    }

    /// A new disk, and a volume at its root.
    pub fn with_volume(seed: u64) -> (Self, Volume) {
        let disk = Self::new(seed);
        (disk.clone(), Volume::new(Rc::new(disk), Path::new(Self::ROOT)))
    }

    /// Keeps what was synced and a random part of the rest. Drop the tasks that use the disk first.
    pub fn cut_power(&self) {
        let State { rng, names, .. } = &mut *self.0.borrow_mut();
        let eighths_lost = [1, 4, 4, 7][rng.usize(..4)];
        names.cut_power(rng, |rng| rng.u8(..8) < eighths_lost);
    }

    pub fn faults(&self) -> RefMut<'_, Faults> {
        RefMut::map(self.0.borrow_mut(), |state| &mut state.faults)
    }

    /// Makes renames between directories atomic, as on a filesystem with a journal. The daemon does
    /// not rely on that, but a backup does.
    pub fn make_moves_atomic(&self) {
        self.0.borrow_mut().names.are_moves_atomic = true;
    }

    /// Behaves as if the code lacked this sync.
    pub fn skip(&self, point: Option<SyncPoint>) {
        self.0.borrow_mut().skipped = point;
    }

    /// Ends when the code next comes to this sync.
    pub async fn reached(&self, point: SyncPoint) {
        let (sender, receiver) = oneshot::channel();
        self.0.borrow_mut().awaited = Some((point, sender));
        let _ = receiver.await;
    }

    pub fn bytes_read(&self) -> usize {
        self.0.borrow().bytes_read
    }

    pub fn bytes_written(&self) -> usize {
        self.0.borrow().bytes_written
    }

    pub fn partition_calls(&self) -> usize {
        self.0.borrow().partition_calls
    }

    /// A number that differs between two runs which have made different calls.
    pub fn fingerprint(&self) -> u64 {
        self.0.borrow().rng.get_seed()
    }

    /// Waits a random time, usually short and now and then long, so that operations overtake each
    /// other.
    async fn pause(&self) {
        let millis = {
            let rng = &mut self.0.borrow_mut().rng;
            if rng.u8(..16) == 0 { rng.u64(..20) } else { rng.u64(..2) }
        };
        if millis > 0 {
            tokio::time::sleep(Duration::from_millis(millis)).await;
        }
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
        let disk = self.clone();
        self.run(move |state| {
            state.maybe_fail(DiskCall::Open, &path)?;
            if mode.create && state.names.find(&path).is_err() {
                state.faults.allocate_name(&mut state.rng)?;
                state.names.create(&path, Node::File(Rc::default()))?;
            }
            let Node::File(contents) = state.names.find(&path)? else {
                return Err(ErrorKind::IsADirectory.into());
            };
            let len = contents.borrow().len() as u64;
            let file = SimulatedFile { disk, path: path.into(), contents, direct: mode.direct };
            Ok((Box::new(file) as _, len))
        })
    }

    fn list(&self, dir: PathBuf) -> Pending<Vec<Entry>> {
        self.run(move |state| {
            state.maybe_fail(DiskCall::Open, &dir).and_then(|()| state.names.list(&dir))
        })
    }

    fn change_name(&self, path: PathBuf, change: NameChange) -> Pending<()> {
        self.run(move |state| {
            state.maybe_fail(DiskCall::Other, &path)?;
            match change {
                NameChange::CreateDir => {
                    state.faults.allocate(&mut 0, state.names.find(&path).is_err().into())?;
                    state.names.create_dir(&path)
                }
                NameChange::RenameTo(to) => {
                    state.names.find(&path)?;
                    state.faults.allocate_name(&mut state.rng)?;
                    state.release(&to);
                    state.names.rename(&path, &to)
                }
                NameChange::ShareFrom(from, Sharing::HardLink) => {
                    state.names.create(&path, state.names.find(&from)?)
                }
                NameChange::ShareFrom(_, Sharing::Reflink) => Err(ErrorKind::Unsupported.into()),
                NameChange::RemoveFile | NameChange::RemoveDir => {
                    state.release(&path);
                    state.names.remove(&path)
                }
            }
        })
    }

    fn sync_dir(&self, dir: PathBuf) -> Pending<()> {
        let before = self.0.borrow().names.changes_made();
        self.run(move |state| {
            state.maybe_fail(DiskCall::Open, &dir)?;
            state.maybe_fail(DiskCall::Sync, &dir)?;
            state.names.sync(&dir, before)
        })
    }

    fn usable_bytes(&self, _: PathBuf) -> Pending<u64> {
        let bytes = |blocks| blocks * BLOCK as u64;
        self.run(move |state| Ok(state.faults.free_blocks.map_or(u64::MAX, bytes)))
    }

    fn should_sync(&self, point: SyncPoint) -> bool {
        let state = &mut *self.0.borrow_mut();
        drop(state.awaited.take_if(|(awaited, _)| *awaited == point));
        state.skipped != Some(point)
    }
}
