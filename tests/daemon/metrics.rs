//! The HTTP routes.

use kafka_protocol::records::Compression;

use crate::client::*;
use crate::daemon::{Home, eventually};

#[test]
fn partitions_whose_labels_join_to_the_same_text_have_exact_series_of_their_own() {
    let home = Home::new();
    let daemon = home.start(&["--shards", "2"]);
    let mut client = daemon.client();
    let cases = [("orders", 11, 3), ("orders1", 1, 5)];
    let batch_of = |count| batch(&vec![&b"value"[..]; count], Some((1, 0)), Compression::None);
    for (topic, partition, count) in cases {
        client.create(topic, 12, &[]);
        // The retry and the refused batch are not ingress. The second read is egress.
        assert_eq!(client.produce(topic, partition, batch_of(count)), Ok(0));
        assert_eq!(client.produce(topic, partition, batch_of(count)), Ok(0));
        assert_eq!(client.produce(topic, partition, batch_of(count + 1)), Err(45));
        (0..2).for_each(|_| assert_eq!(client.read_all(topic, partition).len(), count));
    }
    for (topic, partition, count) in cases {
        let series = |name: &str| {
            let labels = format!(r#"topic="{topic}",partition="{partition}""#);
            daemon.metric(&format!("sapwood_partition_{name}{{{labels}}}")) as usize
        };
        let bytes = batch_of(count).len();
        eventually("the last read is counted", || series("egress_records_total") == 2 * count);
        let names = ["ingress_bytes_total", "ingress_records_total", "egress_bytes_total"];
        assert_eq!(names.map(series), [bytes, count, 2 * bytes]);
        assert_eq!(["size_bytes", "segments"].map(series), [bytes, 1]);
    }
}

#[test]
fn the_routes_answer_and_the_page_names_the_back_end_that_runs() {
    let home = Home::new();
    let daemon = home.start(&["--set", "sapwood.io.backend=blocking"]);
    let statuses = ["/healthz", "/readyz", "/metrics?x=1", "/other"].map(|it| daemon.get(it).0);
    assert_eq!(statuses, [200, 200, 200, 404]);
    let (_, page) = daemon.get("/metrics");
    assert!(page.contains(r#"sapwood_io_backend_info{backend="blocking",direct=""#), "{page}");
    assert_eq!(daemon.metric(r#"sapwood_segment_rolls_total{reason="index"}"#), 0.0);
}
