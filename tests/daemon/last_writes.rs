//! Real files that are damaged between a kill and the next start.

use std::fs;

use crate::client::{FETCH, fetch_request, plain_batch, values};
use crate::daemon::{Daemon, Home};

const SEGMENT: &str = "data/t-0/00000000000000000000.log";

/// Writes this many batches, and kills the daemon. The value of batch `n` is `bytes` copies of the
/// byte `n + 1`.
fn kill_after(batches: u8, bytes: usize) -> Home {
    let home = Home::new();
    home.start(&["--shards", "1"]).client_with(|client| {
        client.create("t", 1, &[]);
        for number in 0..batches {
            client.produce("t", 0, plain_batch(&vec![number + 1; bytes])).unwrap();
        }
    });
    home
}

/// The offsets below `end` at which the daemon serves the batch that was written.
fn served(daemon: &Daemon, end: u8) -> Vec<u8> {
    let mut client = daemon.client();
    let mut is_served = |offset: &u8| {
        let response =
            client.call(&fetch_request("t", &[(0, (*offset).into())]).with_max_bytes(1), FETCH);
        let partition = &response.responses[0].partitions[0];
        partition.error_code == 0
            && values(partition).first().is_some_and(|value| value[0] == offset + 1)
    };
    (0..end).filter(&mut is_served).collect()
}

fn edit(home: &Home, path: &str, change: impl FnOnce(&mut [u8])) {
    let mut bytes = fs::read(home.path(path)).unwrap();
    change(&mut bytes);
    fs::write(home.path(path), bytes).unwrap();
}

#[test]
fn f07_one_flipped_bit_in_twenty_acknowledged_batches_costs_one() {
    let home = kill_after(20, 200_000);
    edit(&home, SEGMENT, |bytes| bytes[300_000] ^= 1);
    let daemon = home.start(&[]);
    assert_eq!(served(&daemon, 20), Vec::from_iter((0..20).filter(|offset| *offset != 1)));
    assert_eq!(daemon.client().produce("t", 0, plain_batch(b"next")), Ok(20));
    assert!(daemon.start_up_log.contains("offsets 1 to 1 are damaged"), "{}", daemon.start_up_log);
}

#[test]
fn f07_a_last_frame_that_is_garbled_beyond_recognition_is_reported() {
    let home = kill_after(3, 100);
    edit(&home, "data/.sapwood/journal/0-0", |bytes| {
        let at = bytes.windows(100).position(|window| window == [3; 100]).unwrap();
        bytes[at / 4096 * 4096..][..4096].fill(0xa5);
    });
    let daemon = home.start(&[]);
    assert_eq!(served(&daemon, 2), [0, 1]);
    assert!(daemon.start_up_log.contains("damaged"), "{}", daemon.start_up_log);
}

#[test]
fn a_file_of_zeros_at_the_end_of_the_log_takes_no_partition_offline() {
    let home = kill_after(3, 100);
    fs::write(home.path("data/t-0/00000000000000000003.log"), [0; 8192]).unwrap();
    let daemon = home.start(&[]);
    assert_eq!(served(&daemon, 3), [0, 1, 2]);
    assert_eq!(daemon.client().produce("t", 0, plain_batch(b"next")), Ok(3));
}
