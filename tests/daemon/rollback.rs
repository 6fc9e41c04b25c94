//! A data directory that goes back in time, with nothing in it to show that.

use std::fs;
use std::process::Command;

use kafka_protocol::messages::find_coordinator_request::FindCoordinatorRequest;
use kafka_protocol::messages::{InitProducerIdRequest, MetadataRequest, TransactionalId};
use kafka_protocol::protocol::StrBytes;
use kafka_protocol::records::Compression;

use crate::client::{Client, batch};
use crate::daemon::{Home, eventually};

fn copy(home: &Home, from: &str, to: &str) {
    let _ = fs::remove_dir_all(home.path(to));
    let status = Command::new("cp").arg("-a").args([home.path(from), home.path(to)]).status();
    assert!(status.unwrap().success());
}

/// A stopped broker with the topic `t`, and a copy of it.
fn with_snapshot(prepare: impl FnOnce(&mut Client)) -> Home {
    let home = Home::new();
    let daemon = home.start(&[]);
    daemon.client().create("t", 1, &[]);
    prepare(&mut daemon.client());
    daemon.stop();
    copy(&home, "data", "snapshot");
    home
}

#[test]
fn no_write_of_an_earlier_producer_is_taken_for_a_new_ones_retry() {
    let home = with_snapshot(|_| ());
    let earlier = home.start(&[]).client_with(Client::new_producer_id);
    copy(&home, "snapshot", "data");
    let daemon = home.start(&[]);
    let mut client = daemon.client();
    let new = client.new_producer_id();
    let writes = [(new, 0), (new, 1), (earlier, 0), (earlier, 1), (new, 2)];
    let offsets = writes
        .map(|producer| client.produce("t", 0, batch(&[b"x"], Some(producer), Compression::None)));
    assert_eq!(offsets, [0, 1, 2, 3, 4].map(Ok));
}

#[test]
fn a_transactional_id_never_gives_two_producers_the_same_identity() {
    let init = |client: &mut Client| {
        let id = StrBytes::from_static_str("job");
        client.call(&FindCoordinatorRequest::default().with_key_type(1).with_key(id.clone()), 3);
        let request =
            InitProducerIdRequest::default().with_transactional_id(Some(TransactionalId(id)));
        let request = request.with_transaction_timeout_ms(1000);
        let mut identity = (0, 0);
        eventually("the coordinator answers", || {
            let response = client.call(&request, 4);
            identity = (response.producer_id.0, response.producer_epoch);
            response.error_code == 0
        });
        identity
    };
    let home = with_snapshot(|client| assert_eq!(init(client).1, 0));
    let earlier = home.start(&[]).client_with(init);
    copy(&home, "snapshot", "data");
    let new = home.start(&[]).client_with(init);
    assert!(new.0 != earlier.0 && (new.1, earlier.1) == (1, 1), "{earlier:?} {new:?}");
}

#[test]
fn each_start_from_one_snapshot_has_a_greater_leader_epoch_however_soon_it_comes() {
    let home = with_snapshot(|_| ());
    let epochs = [(); 4].map(|()| {
        copy(&home, "snapshot", "data");
        home.start(&[]).client_with(|client| {
            // The snapshot has one of the two topics.
            client.create("new", 1, &[]);
            let topics = client.call(&MetadataRequest::default().with_topics(None), 12).topics;
            [0, 1].map(|topic| topics[topic].partitions[0].leader_epoch)
        })
    });
    assert!(
        epochs.is_sorted_by(|earlier, later| earlier[0] < later[0] && earlier[1] < later[1]),
        "{epochs:?}"
    );
}
