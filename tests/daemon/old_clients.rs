//! Clients of old request versions get only the error codes that they know.

use crate::client::*;
use crate::daemon::Home;

const NOT_LEADER_OR_FOLLOWER: i16 = 6;
const KAFKA_STORAGE_ERROR: i16 = 56;

#[test]
fn a_failed_partition_gives_each_version_an_error_that_it_retries() {
    let home = Home::new();
    let daemon = home.start(&[]);
    daemon.client().create("t", 1, &[]);
    daemon.client().produce("t", 0, plain_batch(b"value")).unwrap();
    daemon.stop();
    std::fs::remove_file(home.path("data/t-0/00000000000000000000.log")).unwrap();

    let daemon = home.start(&[]);
    let mut client = daemon.client();
    let fetched = [4, 5, 6, FETCH].map(|version| {
        client.call(&fetch_request("t", &[(0, 0)]), version).responses[0].partitions[0].error_code
    });
    let produced = [3, 4].map(|version| {
        let response = client.call(&produce_request("t", [(0, plain_batch(b"value"))]), version);
        response.responses[0].partition_responses[0].error_code
    });
    let old = NOT_LEADER_OR_FOLLOWER;
    let new = KAFKA_STORAGE_ERROR;
    assert_eq!((fetched, produced), ([old, old, new, new], [old, new]));
}
