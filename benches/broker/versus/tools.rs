//! Kafka's own `kafka-producer-perf-test` and `kafka-consumer-perf-test`, with their defaults.

use super::results::Measure;
use super::testbed::{Broker, Testbed, without_synced_kafka};
use super::topic::{BULK, Topic, Workload};
use crate::java::Jdk;
use crate::{Result, session};

const WORKLOAD: Workload = Workload { name: "tools", retention_bytes: None, ..BULK };
const RECORDS: i32 = 500_000;

pub async fn compare(testbed: &mut Testbed) -> Result<()> {
    let records = RECORDS / testbed.scale.divisor;
    let turn = async |broker: &mut Broker, (): &mut ()| {
        let topic = Topic::create(broker.address(), WORKLOAD).await?;
        let common = format!(
            "--bootstrap-server {} --topic {} --num-records {records}",
            broker.address(),
            WORKLOAD.name
        );
        let producing = format!("{common} --record-size {} --throughput -1", WORKLOAD.record_bytes);
        // "500000 records sent, 61000.1 records/sec (59.57 MB/sec), ..."
        let produced = run("ProducerPerformance", &producing)?;
        let produced = produced.lines().last().and_then(|line| line.split(' ').nth(3));
        // A line of names, and one of values.
        let consumed = run("ConsumerPerformance", &common)?;
        let mut rows = consumed.lines().map(|line| line.split(", "));
        let columns = Vec::from_iter(rows.next().into_iter().flatten().zip(rows.flatten()));
        let column =
            |name| columns.iter().find(|(title, _)| *title == name).map(|(_, value)| *value);
        if column("data.consumed.in.nMsg") != Some(&records.to_string()) {
            return Err(format!("the consumer did not get every record:\n{consumed}").into());
        }
        session::delete(broker.address(), topic.id).await?;
        let rate =
            |text: Option<&str>| Result::Ok(text.ok_or("a tool's report has changed")?.parse()?);
        // The consumer's other rate counts the wait for its group, which is a timer's.
        Ok(vec![
            (Measure::Produced, rate(produced)?),
            (Measure::Consumed, rate(column("fetch.nMsg.sec"))?),
        ])
    };
    testbed.compare(WORKLOAD.name, &mut without_synced_kafka(), turn).await
}

fn run(class: &str, arguments: &str) -> Result<String> {
    let mut command =
        Jdk::newest().command(&["-Xmx512M"], &format!("org.apache.kafka.tools.{class}"))?;
    let output = command.args(arguments.split(' ')).output()?;
    if output.status.success() {
        Ok(String::from_utf8(output.stdout)?)
    } else {
        Err(format!("{class} failed: {}", String::from_utf8_lossy(&output.stderr)).into())
    }
}
