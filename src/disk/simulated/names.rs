//! The simulated directory tree. Each change to it survives a power cut or not, on its own, until
//! its directory is synced.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::rc::Rc;

use fastrand::Rng;

use super::contents::Contents;
use crate::disk::Entry;

type DirId = usize;
const ROOT: DirId = 0;
/// A name in a directory.
type Link = (DirId, String);

#[derive(Clone)]
pub enum Node {
    File(Rc<RefCell<Contents>>),
    Dir(DirId),
}

#[derive(Default)]
pub struct Names {
    /// The tree as calls see it.
    seen: BTreeMap<Link, Node>,
    /// The tree as of the last power cut. `changes` leads from it to `seen`.
    stored: BTreeMap<Link, Node>,
    changes: Vec<Change>,
    dirs_made: DirId,
    /// Whether a rename from one directory to another lands whole too.
    pub are_moves_atomic: bool,
}

/// The removal of a name, the making of one, or both. A rename within a directory has both parts,
/// and they survive a power cut together.
struct Change {
    unlink: Option<Link>,
    link: Option<(Link, Node)>,
    synced: bool,
}

impl Change {
    fn apply(&self, tree: &mut BTreeMap<Link, Node>) {
        self.unlink.iter().for_each(|link| drop(tree.remove(link)));
        tree.extend(self.link.clone());
    }
}

impl Names {
    pub fn find(&self, path: &Path) -> io::Result<Node> {
        if path.parent().is_none() {
            return Ok(Node::Dir(ROOT));
        }
        self.seen.get(&self.link(path)?).cloned().ok_or(ErrorKind::NotFound.into())
    }

    fn dir(&self, path: &Path) -> io::Result<DirId> {
        match self.find(path)? {
            Node::Dir(dir) => Ok(dir),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    fn link(&self, path: &Path) -> io::Result<Link> {
        let (dir, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok((self.dir(dir)?, name.to_string_lossy().into()))
    }

    pub fn list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        let dir = self.dir(path)?;
        let links = self.seen.range((dir, String::new())..(dir + 1, String::new()));
        let len = |node: &Node| match node {
            Node::File(contents) => Some(contents.borrow().len() as u64),
            Node::Dir(_) => None,
        };
        Ok(links.map(|((_, name), node)| Entry { name: name.clone(), len: len(node) }).collect())
    }

    pub fn files_under(&self, path: &Path) -> Vec<Rc<RefCell<Contents>>> {
        if let Ok(Node::File(contents)) = self.find(path) {
            return vec![contents];
        }
        let entries = self.list(path).unwrap_or_default().into_iter();
        entries.flat_map(|entry| self.files_under(&path.join(entry.name))).collect()
    }

    pub fn has_name_for(&self, contents: &Rc<RefCell<Contents>>) -> bool {
        self.seen
            .values()
            .any(|node| matches!(node, Node::File(file) if Rc::ptr_eq(file, contents)))
    }

    pub fn create(&mut self, path: &Path, node: Node) -> io::Result<()> {
        if self.find(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.change(None, Some((self.link(path)?, node)));
        Ok(())
    }

    pub fn create_dir(&mut self, path: &Path) -> io::Result<()> {
        self.dirs_made += 1;
        self.create(path, Node::Dir(self.dirs_made))
    }

    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let unlink = self.link(from)?;
        let link = (self.link(to)?, self.find(from)?);
        if unlink.0 == link.0.0 || self.are_moves_atomic {
            self.change(Some(unlink), Some(link));
        } else {
            self.change(None, Some(link));
            self.change(Some(unlink), None);
        }
        Ok(())
    }

    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.find(path)?;
        self.change(Some(self.link(path)?), None);
        Ok(())
    }

    fn change(&mut self, unlink: Option<Link>, link: Option<(Link, Node)>) {
        let change = Change { unlink, link, synced: false };
        change.apply(&mut self.seen);
        self.changes.push(change);
    }

    pub fn changes_made(&self) -> usize {
        self.changes.len()
    }

    /// Makes a directory's part of the first `count` changes durable.
    pub fn sync(&mut self, path: &Path, count: usize) -> io::Result<()> {
        let dir = self.dir(path)?;
        for Change { unlink, link, synced } in &mut self.changes[..count] {
            let mut links = unlink.iter().chain(link.iter().map(|(link, _)| link));
            *synced |= links.any(|(parent, _)| *parent == dir);
        }
        Ok(())
    }

    /// `loses` decides the fate of each thing that is not synced.
    pub fn cut_power(&mut self, rng: &mut Rng, loses: impl Fn(&mut Rng) -> bool + Copy) {
        for change in self.changes.drain(..).filter(|change| change.synced || !loses(rng)) {
            change.apply(&mut self.stored);
        }
        self.stored.retain(|_, node| match node {
            Node::File(contents) => contents.borrow_mut().cut_power(rng, loses),
            Node::Dir(_) => true,
        });
        self.seen.clone_from(&self.stored);
    }
}
