//! `spent agent`

mod push;

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use push::PushFlags;

use super::capture::CaptureFlags;
use super::{output, parse, wrong_call};
use crate::agent::{self, Options, Retention};

/// A prime, so that it keeps step with no timer.
const DEFAULT_FREQUENCY: u64 = 19;

/// Profile continuously into a folder, and optionally push to Pyroscope or OpenTelemetry
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo spent agent --dir /var/lib/spent                   the whole system, until it is stopped
  sudo spent report /var/lib/spent --from 03:10 --to 03:15
  sudo spent agent --dir /var/lib/spent --otlp http://localhost:4318
  sudo spent agent --dir /var/lib/spent --push https://pyroscope.example.com --label env=prod")]
pub struct Args {
    /// The folder for the recordings, one for each window of time; the agent deletes only its own files
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,
    /// The length of a window, in whole seconds up to an hour
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = window_length)]
    every: Duration,
    /// Delete windows that are older than this, such as 12h or 7d
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = age_limit)]
    keep: Duration,
    /// Delete the oldest windows when their total size exceeds this, such as 500M or 2GiB
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = size_limit)]
    max_size: u64,
    /// Serve Prometheus metrics at this address, such as 127.0.0.1:9464
    #[arg(long, value_name = "ADDRESS")]
    metrics: Option<String>,
    #[command(flatten)]
    capture: CaptureFlags,
    #[command(flatten)]
    push: PushFlags,
}

/// A window's tables stay in memory until it ends, and it can end only at a checkpoint.
fn window_length(text: &str) -> Result<Duration, String> {
    let length = parse::duration(text)?;
    let is_fit = length.subsec_nanos() == 0 && (1..=3600).contains(&length.as_secs());
    is_fit.then_some(length).ok_or_else(|| "a window lasts a whole number of seconds, from 1s to 1h".to_owned())
}

/// `4096`, `500M`, `1.5GiB`, `2GB`. As in coreutils, only `kB`, `MB` and so on are powers of 1000.
fn size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale = (1..).zip(["k", "m", "g", "t"]).find_map(|(power, prefix)| match unit.strip_prefix(prefix)? {
        "" | "i" | "ib" => Some(1024f64.powi(power)),
        "b" => Some(1000f64.powi(power)),
        _ => None,
    });
    let scale = scale.or(matches!(unit, "" | "b").then_some(1.0));
    let bytes = number.trim().parse::<f64>().ok().zip(scale).map(|(number, scale)| (number * scale) as u64);
    bytes.filter(|&bytes| bytes > 0).ok_or_else(|| "write a size above 0, such as 500M or 2GiB".to_owned())
}

/// A small number with no unit is hardly meant as seconds, and as seconds it would delete the history.
fn age_limit(text: &str) -> Result<Duration, String> {
    let age = parse::duration(text)?;
    if age < Duration::from_secs(3600) && !text.contains(char::is_alphabetic) {
        return Err(format!(
            "that would be seconds; give a unit, such as {0}d for days or {0}h for hours",
            text.trim()
        ));
    }
    Ok(age)
}

/// Likewise for bytes. Even with a unit, it has to hold the smallest window.
fn size_limit(text: &str) -> Result<u64, String> {
    let (bytes, least) = (size(text)?, if text.contains(char::is_alphabetic) { 4 << 10 } else { 1 << 20 });
    if bytes < least {
        return Err(format!("{bytes} bytes is too little for the windows; give a unit, such as 500M or 2G"));
    }
    Ok(bytes)
}

fn listen(address: &str) -> Result<TcpListener> {
    TcpListener::bind(address)
        .with_context(|| format!("cannot serve metrics at {address:?} (give a free HOST:PORT, such as 127.0.0.1:9464)"))
}

pub fn run(args: Args) -> Result<ExitCode> {
    let has_command = args.capture.has_command();
    agent(args).map_err(|error| super::own_failure(error, has_command))
}

fn agent(args: Args) -> Result<ExitCode> {
    if args.keep < args.every {
        let [keep, every] = [args.keep, args.every].map(humantime::format_duration);
        return Err(wrong_call(anyhow!("--keep {keep} is less than one window of {every}; write a time such as 7d")));
    }
    let options = Options {
        folder: args.dir,
        every: args.every,
        retention: Retention { age: args.keep, bytes: args.max_size },
        push: args.push.destination().map_err(wrong_call)?,
        metrics: args.metrics.as_deref().map(listen).transpose()?,
    };
    output::check_folder(&options.folder)
        .with_context(|| format!("cannot keep windows in {:?} (choose another folder with --dir)", options.folder))?;
    super::exit_as(agent::run(args.capture.settings(Some(DEFAULT_FREQUENCY))?, options)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_work_as_typed() {
        for (text, bytes) in [("4096", 4096), ("500M", 500 << 20), ("1.5GiB", 3 << 29), ("2 GB", 2_000_000_000)] {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        for text in ["", "0", "-1G", "G", "5 miles", "nan", "1e3"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
