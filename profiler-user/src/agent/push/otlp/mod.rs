//! OTLP's profiles, as protobuf over HTTP.

pub mod variables;

use std::io::Write;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use spent_analysis::export::otlp;
use spent_analysis::query::Selection;
use spent_analysis::view::text::counted;

use super::Protocol;
use super::client::{Answer, Cause, Failure};

/// A Collector may pass a request on by gRPC, whose servers take 4 MiB by default.
const MAX_REQUEST_BYTES: usize = 3 << 20;
const MAX_ROWS: usize = 32_000;

#[derive(Message)]
struct Response {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(int64, tag = "1")]
    rejected_profiles: i64,
    #[prost(string, tag = "2")]
    message: String,
}

/// `google.rpc.Status`
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

pub struct Otlp {
    options: otlp::Options,
    is_gzipped: bool,
}

impl Otlp {
    fn body(&self, plain: Vec<u8>) -> Result<Vec<u8>> {
        if !self.is_gzipped {
            return Ok(plain);
        }
        let mut zipped = GzEncoder::new(Vec::new(), Compression::default());
        zipped.write_all(&plain)?;
        Ok(zipped.finish()?)
    }
}

fn judge_success(answer: &Answer) -> Result<Option<String>, Failure> {
    let Some(partial) = Response::decode(&answer.body[..]).ok().and_then(|it| it.partial_success) else {
        return Ok(None);
    };
    if partial.rejected_profiles > 0 {
        let rejected = format!(" ({} rejected)", counted(partial.rejected_profiles as u64, "profile"));
        return Err(answer.failure(Cause::Refused, &partial.message, &rejected));
    }
    Ok(Some(answer.quote(&partial.message)).filter(|warning| !warning.is_empty()))
}

impl Protocol for Otlp {
    fn progress_base(&self) -> u64 {
        super::MAX_PROGRESS
    }

    fn requests(&self, window: &Selection) -> Result<Vec<Vec<u8>>> {
        let (mut requests, mut pending) = (Vec::new(), window.all().chunks(MAX_ROWS));
        while let Some(part) = pending.pop() {
            let plain = otlp::encode(&part, &self.options);
            if plain.len() > MAX_REQUEST_BYTES && part.rows().len() > 1 {
                pending.extend(part.halves());
            } else {
                requests.push(self.body(plain)?);
            }
        }
        Ok(requests)
    }

    fn judge(&self, answer: &Answer) -> Result<Option<String>, Failure> {
        let (cause, remedy) = match answer.status.as_u16() {
            200..300 if answer.is_page => (Cause::Setup, " (that is a web page; give the address of an OTLP receiver)"),
            200..300 => return judge_success(answer),
            429 => (Cause::Throttled, ""),
            502..=504 => (Cause::Server, ""),
            // No window is at fault for these, so none is given up.
            401 | 403 | 407 => (Cause::Setup, " (check the credentials and the headers)"),
            300..=399 | 404 | 405 | 415 => {
                (Cause::Setup, " (check the URL, and that the receiver is in a pipeline of profiles)")
            }
            _ => (Cause::Refused, ""),
        };
        let status = Status::decode(&answer.body[..]).ok().map(|it| it.message).filter(|it| !it.is_empty());
        Err(answer.failure(
            cause,
            &status.unwrap_or_else(|| String::from_utf8_lossy(&answer.body).into_owned()),
            remedy,
        ))
    }
}
