//! `produce`, `consume` and the JSON copy, beside `kcat` on the same broker.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use super::time;
use crate::daemon::Daemon;
use crate::versus::sync_filesystem;
use crate::{Result, median, range, session};

/// With its defaults, kcat would wait half a second at the end, and a second whenever it has read
/// far ahead.
const KCAT_CONSUME: &str = "kcat -b $broker -C -q -e -X fetch.wait.max.ms=2 \
    -X queued.min.messages=10000000 -X queued.max.messages.kbytes=2097151";
const KCAT_PRODUCE: &str = "kcat -b $broker -P";
/// Many jobs take a tenth of a second, so they need more turns than the other benchmarks.
const TURNS: usize = 9;

#[derive(Clone, Copy)]
struct Shape {
    name: &'static str,
    records: usize,
    value_bytes: usize,
    /// The records have keys if there is more than one partition.
    partitions: i32,
    codec: &'static str,
}

const SMALL: Shape =
    Shape { name: "100 B", records: 2_000_000, value_bytes: 100, partitions: 1, codec: "none" };
const MEDIUM: Shape = Shape { name: "1 kB", records: 200_000, value_bytes: 1000, ..SMALL };
const SHAPES: [Shape; 7] = [
    Shape { name: "one record", records: 1, ..SMALL },
    SMALL,
    Shape { name: "100 B, 64 partitions", partitions: 64, ..SMALL },
    MEDIUM,
    Shape { name: "1 kB, lz4", codec: "lz4", ..MEDIUM },
    Shape { name: "1 kB, zstd", codec: "zstd", ..MEDIUM },
    Shape { name: "900 kB", records: 250, value_bytes: 900_000, ..SMALL },
];
const JOBS: [&str; 5] = ["produce", "consume", "consume, piped", "consume JSON", "JSON copy"];

/// The seconds that each of `JOBS` took.
type Turn = [f64; JOBS.len()];

pub fn run(scratch: &Path, is_named: &dyn Fn(&str) -> bool) -> Result<()> {
    let is_quick = is_named("quick");
    let turns = if is_quick { 1 } else { TURNS };
    let is_any_named = SHAPES.iter().any(|shape| is_named(shape.name));
    println!("| Records | Job | sapwood, ms | kcat, ms | Speed, of kcat's | Range | Of a tenth |");
    println!("|---|---|---|---|---|---|---|");
    for shape in SHAPES.into_iter().filter(|shape| !is_any_named || is_named(shape.name)) {
        let tenth_of = |shape: Shape| Shape { records: shape.records.div_ceil(10), ..shape };
        let shape = if is_quick { tenth_of(tenth_of(tenth_of(shape))) } else { shape };
        let daemon = Daemon::start(scratch, &[])?;
        let take_turn = |shape, lines| take_turn(&daemon, shape, &lines);

        let tenth = tenth_of(shape);
        write_input(&daemon, tenth)?;
        let small =
            (0..turns).map(|_| take_turn(tenth, ours(tenth))).collect::<Result<Vec<_>>>()?;
        write_input(&daemon, shape)?;
        let pairs = (0..turns)
            .map(|_| Ok((take_turn(shape, ours(shape))?, take_turn(shape, kcats(shape))?)))
            .collect::<Result<Vec<_>>>()?;

        for (job, name) in JOBS.iter().enumerate() {
            let ratios = || pairs.iter().map(|(ours, kcat)| kcat[job] / ours[job]);
            let seconds = median(pairs.iter().map(|(ours, _)| ours[job]));
            println!(
                "| {} | {name} | {:.0} | {:.0} | {:.2} | {} | {:.1} |",
                shape.name,
                seconds * 1e3,
                median(pairs.iter().map(|(_, kcat)| kcat[job])) * 1e3,
                median(ratios()),
                range(ratios(), 2),
                seconds / median(small.iter().map(|turn| turn[job])),
            );
        }
    }
    Ok(())
}

fn ours(Shape { partitions, codec, .. }: Shape) -> [String; JOBS.len()] {
    let keys = if partitions > 1 { "--key-separator =" } else { "" };
    let produce = format!("$sapwood produce --bootstrap $broker --compression {codec}");
    let consume = "$sapwood consume source --bootstrap $broker --from-beginning --exit-at-end";
    [
        format!("{produce} source {keys} < input"),
        format!("{consume} {keys} > output"),
        format!("{consume} {keys} | cat > /dev/null"),
        format!("{consume} --format json | wc -l > lines"),
        format!("{consume} --format json | {produce} copy --format json"),
    ]
}

/// kcat cannot read JSON, so its copy is of plain lines, and loses the times and any headers.
fn kcats(Shape { partitions, codec, .. }: Shape) -> [String; JOBS.len()] {
    let keys = if partitions > 1 { "-K =" } else { "" };
    let produce = format!("{KCAT_PRODUCE} -z {codec} {keys}");
    let consume = format!("{KCAT_CONSUME} -t source");
    [
        format!("{produce} -t source < input"),
        format!("{consume} {keys} > output"),
        format!("{consume} {keys} | cat > /dev/null"),
        format!("{consume} -J | wc -l > lines"),
        format!("{consume} {keys} | {produce} -t copy"),
    ]
}

/// Runs each job once on new topics, and checks that every record came through.
fn take_turn(daemon: &Daemon, shape: Shape, lines: &[String; JOBS.len()]) -> Result<Turn> {
    let runtime = session::runtime()?;
    let mut connection = runtime.block_on(session::connect(&daemon.address))?;
    let mut topics = Vec::new();
    for name in ["source", "copy"] {
        let id = runtime.block_on(session::create(&mut connection, name, shape.partitions, &[]))?;
        topics.push((name, id));
    }
    let path = |name| daemon.dir().join(name);
    let mut turn = Turn::default();
    for (seconds, line) in turn.iter_mut().zip(lines) {
        sync_filesystem(daemon.dir())?;
        *seconds = time(daemon, line)?;
    }

    let mut is_whole = fs::metadata(path("output"))?.len() == fs::metadata(path("input"))?.len()
        && fs::read_to_string(path("lines"))?.trim() == shape.records.to_string();
    for (name, id) in topics {
        let ends = runtime.block_on(session::ends(&mut connection, name, shape.partitions))?;
        is_whole &= ends.iter().sum::<i64>() == shape.records as i64;
        runtime.block_on(session::delete(&daemon.address, id))?;
    }
    fs::remove_file(path("output"))?;
    // Otherwise that work would fall on the next turn's `consume` if its `produce` is quick.
    daemon.await_deletions()?;
    if is_whole { Ok(turn) } else { Err(format!("records went missing in {lines:?}").into()) }
}

/// Lines like an application's events: JSON with random numbers, whose quotes a copy must escape.
fn write_input(daemon: &Daemon, shape: Shape) -> Result<()> {
    let mut file = BufWriter::new(File::create(daemon.dir().join("input"))?);
    let mut value = Vec::new();
    for _ in 0..shape.records {
        if shape.partitions > 1 {
            write!(file, "customer-{}=", fastrand::u32(..1_000_000))?;
        }
        value.clear();
        while value.len() < shape.value_bytes {
            let item = fastrand::u32(..);
            write!(value, r#"{{"item":{item},"state":"shipped to the warehouse"}},"#)?;
        }
        file.write_all(&value[..shape.value_bytes])?;
        file.write_all(b"\n")?;
    }
    Ok(file.flush()?)
}
