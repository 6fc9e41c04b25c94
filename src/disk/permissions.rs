//! Who may use our files: their owner alone, whatever the umask. They hold records and the hashes of
//! passwords.

pub(super) const FILE_MODE: u32 = 0o600;
pub(super) const DIR_MODE: u32 = 0o700;
