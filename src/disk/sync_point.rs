//! Every sync that the daemon makes, by what relies on it. The simulator leaves out each in turn,
//! and aims its crashes at them.

macro_rules! barriers {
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

barriers! {
    /// The data directory's name, before anything is kept in it.
    RootName,
    /// That of `.sapwood`, likewise.
    StateName,
    /// A file's contents, before it takes another's name.
    Draft,
    /// That rename, before the old contents are taken to be gone.
    Replacement,

    /// A commit to the catalog or a checkpoint, before it is acted on.
    Records,
    /// A commit that a killed daemon left unsynced, before the next one acts on it.
    InheritedRecords,
    /// Its rename of such a file, likewise.
    InheritedName,
    /// The removal of a torn commit, before another is written over it.
    RecordsCut,

    /// A frame, before its appends are acknowledged.
    JournalFrame,
    /// A new journal file, before the checkpoint lists it.
    JournalFile,
    /// Its name, likewise.
    JournalName,
    /// The zeros over expired records, so that those do not come back.
    JournalWipe,

    /// A partition's directory, before the checkpoint lists it.
    PartitionName,
    /// A new segment's empty file, likewise.
    SegmentFile,
    /// Its name, likewise.
    SegmentName,
    /// A segment's batches, before they are acknowledged or their frames are recycled.
    Segment,
    /// Index entries, before the checkpoint stops carrying them.
    Index,
    /// Their file's name, likewise.
    IndexName,
    /// The removal of a torn end, before new batches can make its remains fit.
    TornEnd,

    /// A rewritten segment, before the checkpoint decides the swap.
    Cleaned,
    /// Its indexes, likewise.
    CleanedIndex,
    /// Their names, likewise.
    CleanedNames,
    /// The swap's renames, before the checkpoint calls it done.
    Swapped,
    /// The same, where recovery has finished it.
    SwapSettled,

    /// A deleted partition's arrival in the trash, where the next start will find it.
    Trash,
    /// Its departure, before the catalog frees its name.
    Departure,

    /// A copy of bytes that are left out of a log, before they are cut.
    Aside,
    /// Its name and its directory's, likewise.
    AsideName,

    /// The ballast, which a start after a power cut may need.
    Ballast,

    /// All that a backup, an import or an export has written, before it counts.
    Staged,
    /// Each step by which that takes the place of what was there, before the next.
    Arrival,

    /// Nothing: `doctor` times it.
    Probe,
}
