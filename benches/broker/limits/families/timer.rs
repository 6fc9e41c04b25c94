//! A connection that times its requests, and takes any error in an answer for a failure.

use std::time::Instant;

use sapwood::unstable::{Connection, Request, RequestHeader, encode_response};

use crate::Result;

/// Each request's name and seconds, in the order in which they were sent.
pub type Timings = Vec<(String, f64)>;

pub struct Timer {
    /// Requests that are sent on this directly are not timed.
    pub connection: Connection,
    timings: Timings,
}

impl Timer {
    pub fn new(connection: Connection) -> Self {
        Self { connection, timings: Vec::new() }
    }

    pub async fn time<R: Request>(&mut self, request: R) -> Result<R::Response> {
        self.time_as("", request).await
    }

    /// The row's name is the request's, followed by `remark`.
    pub async fn time_as<R: Request>(&mut self, remark: &str, request: R) -> Result<R::Response> {
        let name = format!("{}{remark}", R::API.name);
        let started = Instant::now();
        let response = self.connection.call(&request).await?;
        let seconds = started.elapsed().as_secs_f64();
        let header =
            RequestHeader { api_key: R::API.key, version: R::API.max_version, correlation_id: 0 };
        if let Some(error) = encode_response::<R>(header, &response).errors.first() {
            return Err(format!("{name} failed with {error}").into());
        }
        self.timings.push((name, seconds));
        Ok(response)
    }

    pub fn take_timings(&mut self) -> Timings {
        std::mem::take(&mut self.timings)
    }
}

/// The list that has `item` of each name.
pub fn each<T>(names: &[String], item: impl Fn(String) -> T) -> Vec<T> {
    names.iter().cloned().map(item).collect()
}
