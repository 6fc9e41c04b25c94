//! As many connections as there are descriptors, each of which has made a request.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Instant;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sapwood::unstable::encode_request;
use sapwood::unstable::messages::ApiVersionsRequest;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use super::case::{Case, Setup};
use crate::daemon::Daemon;
use crate::{Result, median, session};

pub const CASES: &[Case] = &[("connections", run)];

const WANTED: usize = 50_000;
/// Their files fill the caches of open segments, which must then give way.
const PARTITIONS: usize = 10_000;
/// One pair of addresses has too few ports for them all, so they come from several of loopback's.
const SOURCES: usize = 4;
const WRITES: usize = 201;

fn run(setup: &Setup<'_>) -> Result<()> {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let daemon = Daemon::start(setup.scratch, &[])?;
    let count = setup.size(WANTED).min(daemon.metric("connections_max")? as usize - 1);
    let partitions = setup.size(PARTITIONS) as i32;
    let batch = session::batch(&[None], 100);
    session::runtime()?.block_on(async {
        let writer = &mut session::connect(&daemon.address).await?;
        session::create(writer, "t", partitions, &[]).await?;
        session::produce(writer, "t", 0..partitions, &batch).await?;
        let mut time_writes = async || -> Result<f64> {
            let mut times = Vec::new();
            for _ in 0..WRITES {
                let index = fastrand::i32(0..partitions);
                let started = Instant::now();
                session::produce(writer, "t", index..index + 1, &batch).await?;
                times.push(started.elapsed().as_secs_f64() * 1e3);
            }
            Ok(median(times.into_iter()))
        };
        let alone_ms = time_writes().await?;
        let resident_before = daemon.process().status_bytes("VmRSS")?;

        let started = Instant::now();
        let mut crowd = Vec::new();
        for number in 0..count {
            let source = Ipv4Addr::new(127, 0, 1, 1 + (number % SOURCES) as u8);
            crowd.push(connect(source, daemon.address.parse()?).await?);
        }
        let seconds = started.elapsed().as_secs_f64();
        let held = daemon.metric("connections ")? as usize - 1;
        let grown = daemon.process().status_bytes("VmRSS")?.saturating_sub(resident_before);
        let crowded_ms = time_writes().await?;
        println!("{held} of {count} held under a limit of {}", maximum.unwrap_or(u64::MAX));
        println!("opened in {seconds:.1} s, with {} bytes resident for each", grown / count as u64);
        println!("a write takes {alone_ms:.2} ms alone, and {crowded_ms:.2} ms beside them");
        if held == count { Ok(()) } else { Err("connections were closed".into()) }
    })
}

async fn connect(source: Ipv4Addr, broker: SocketAddr) -> Result<TcpStream> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((source, 0).into())?;
    let mut stream = socket.connect(broker).await?;
    stream.write_all(&encode_request(&ApiVersionsRequest::default(), 0, 0).concat()).await?;
    let mut response = vec![0; stream.read_u32().await? as usize];
    stream.read_exact(&mut response).await?;
    Ok(stream)
}
