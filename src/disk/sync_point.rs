//! A name for every sync that the daemon makes. Each comment says what the sync makes durable, and
//! what must wait for it. The simulator leaves out each sync in turn, to prove that it is needed,
//! and aims its crashes at them.

macro_rules! sync_points {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum SyncPoint {
            $($(#[$doc])* $name,)*
        }

        impl SyncPoint {
            #[cfg(test)]
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

sync_points! {
    /// The data directory's name, before anything is kept in it.
    RootName,
    /// The name of `.sapwood`, before anything is kept in it.
    StateName,
    /// A temporary file's contents, before it is renamed over the file that it replaces.
    TempFile,
    /// The rename of a temporary file, before the old contents are taken to be gone.
    Replacement,

    /// A commit to the catalog or a checkpoint, before it is acted on.
    Records,
    /// A commit that a killed daemon left unsynced, before the next one acts on it.
    InheritedRecords,
    /// A killed daemon's rename of the catalog or a checkpoint, before the next daemon acts on it.
    InheritedName,
    /// The removal of a torn commit, before another is written over it.
    RecordsCut,

    /// A journal frame, before its appends are acknowledged.
    JournalFrame,
    /// A new journal file, before the checkpoint lists it.
    JournalFile,
    /// A new journal file's name, before the checkpoint lists it.
    JournalName,
    /// The zeros written over expired records in the journal, so that those do not come back.
    JournalWipe,

    /// A partition's directory, before the checkpoint lists it.
    PartitionName,
    /// A new segment's empty file, before the checkpoint lists it.
    SegmentFile,
    /// A new segment's name, before the checkpoint lists it.
    SegmentName,
    /// A segment's batches, before they are acknowledged or their frames are recycled.
    Segment,
    /// Index entries, before the checkpoint stops carrying them.
    Index,
    /// An index file's name, before the checkpoint stops carrying its entries.
    IndexName,
    /// The removal of a torn end, before new batches can make its remains fit.
    TornEnd,

    /// A rewritten segment, before the checkpoint decides the swap.
    Cleaned,
    /// A rewritten segment's indexes, before the checkpoint decides the swap.
    CleanedIndex,
    /// The names of a rewritten segment and its indexes, before the checkpoint decides the swap.
    CleanedNames,
    /// The swap's renames, before the checkpoint calls it done.
    Swapped,
    /// The swap's renames, when it is recovery or a repair that has made them.
    SwapRecovered,

    /// A deleted partition's arrival in the trash, where the next start will find it.
    Trash,
    /// A deleted partition's removal from the data directory, before the catalog frees its name.
    PartitionRemoved,

    /// A copy of bytes that are left out of a log, before they are cut.
    Aside,
    /// The name of such a copy and of its directory, before the bytes are cut.
    AsideName,

    /// The ballast, which a start after a power cut may need.
    Ballast,

    /// All that a backup, an import or an export has written, before it counts.
    Staged,
    /// Each step by which staged files replace what was there, before the next step.
    Arrival,

    /// A sync that nothing relies on, which `doctor` times.
    Probe,
}
