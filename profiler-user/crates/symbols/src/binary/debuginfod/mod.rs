//! A debuginfod client that shares its settings and its cache with gdb and elfutils.

mod cache;
mod server;
mod signed;

use std::env;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use rustc_hash::FxHashMap;
use spent_sys::files::Root;
use tempfile::NamedTempFile;

use self::server::Server;
use super::Binary;
use super::debug_files::is_out_of_descriptors;

/// elfutils' default.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);
const DEFAULT_MAX_BYTES: u64 = 8 << 30;
/// A server that sends less than this within the time-out is too slow.
const LEAST_BYTES_PER_TIMEOUT: u64 = 100_000;
/// How long a file that no server gave, or a server that is down, is not asked for again.
const RETRY_AFTER: Duration = Duration::from_secs(600);

pub struct Debuginfod {
    servers: Vec<Server>,
    cache: PathBuf,
    /// When the request for a file failed, by its path in the cache.
    failures: Mutex<FxHashMap<PathBuf, Instant>>,
    timeout: Duration,
    max_bytes: u64,
    progress: MultiProgress,
}

#[derive(Clone, Copy)]
pub enum Artifact<'a> {
    DebugFile,
    Executable,
    /// By the absolute path that DWARF gives.
    Source(&'a str),
}

impl Artifact<'_> {
    /// The end of its URL, and its name in the cache.
    fn names(self) -> (String, String) {
        match self {
            Self::DebugFile => ("debuginfo".into(), "debuginfo".into()),
            Self::Executable => ("executable".into(), "executable".into()),
            Self::Source(path) => {
                let escaped = path.bytes().map(|byte| match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
                    true => char::from(byte).to_string(),
                    false => format!("%{byte:02X}"),
                });
                let cached = path.replace('#', "#_").replace('/', "##");
                (format!("source{}", String::from_iter(escaped)), format!("source{cached}"))
            }
        }
    }
}

/// A setting for which 0 means the default.
fn number(name: &str) -> Result<Option<u64>> {
    let Some(text) = env::var(name).ok().filter(|text| !text.is_empty()) else { return Ok(None) };
    let number: i64 = text.trim().parse().with_context(|| format!("{name} is {text:?}; set it to a whole number"))?;
    Ok((number > 0).then_some(number as u64))
}

impl Debuginfod {
    /// `None` unless `DEBUGINFOD_URLS` names a server.
    pub fn from_environment() -> Result<Option<Self>> {
        let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
        if urls.split_whitespace().all(|word| word.starts_with("ima:")) {
            return Ok(None);
        }
        let seconds = |name| anyhow::Ok(number(name)?.map(|seconds| Duration::from_secs(seconds.min(1 << 24))));
        let timeout = seconds("DEBUGINFOD_TIMEOUT")?.unwrap_or(DEFAULT_TIMEOUT);
        let (mut servers, mut is_enforcing) = (Vec::new(), false);
        for word in urls.split_whitespace() {
            match word.strip_prefix("ima:") {
                // A policy holds for the servers after it.
                Some("enforcing") => is_enforcing = true,
                Some("ignore") => is_enforcing = false,
                Some(_) => bail!("DEBUGINFOD_URLS has the unknown policy {word:?}; write ima:enforcing or ima:ignore"),
                // elfutils can also read a folder that is laid out like a server.
                None if word.starts_with("file:") => log::debug!("debuginfod: {word} is no HTTP server"),
                None => servers.push(Server::new(word, is_enforcing, timeout, seconds("DEBUGINFOD_MAXTIME")?)?),
            }
        }
        Ok(Some(Self {
            servers,
            cache: cache::directory().context("debuginfod has no cache directory; set DEBUGINFOD_CACHE_PATH")?,
            failures: Mutex::default(),
            timeout,
            max_bytes: number("DEBUGINFOD_MAXSIZE")?.unwrap_or(DEFAULT_MAX_BYTES),
            progress: MultiProgress::new(),
        }))
    }

    fn recent_failures(&self) -> MutexGuard<'_, FxHashMap<PathBuf, Instant>> {
        let mut failures = self.failures.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        failures.retain(|_, time| time.elapsed() < RETRY_AFTER);
        failures
    }

    /// Why a server that may have this build's files did not give them, and what to do.
    pub fn trouble_with(&self, build_id: &[u8]) -> Option<&'static str> {
        let directory = self.cache.join(hex::encode(build_id));
        if build_id.is_empty() {
            None
        } else if self.servers.iter().any(|server| server.is_enforcing && !signed::can_check()) {
            Some(
                "debuginfod with ima:enforcing needs debuginfod-find 0.192 or later: install it and run `spent symbolize`",
            )
        } else {
            let has_failed = self.recent_failures().keys().any(|path| path.starts_with(&directory));
            (has_failed || self.servers.iter().any(Server::is_down))
                .then_some("debuginfod failed: try `spent symbolize` later")
        }
    }

    /// The file's path in the cache. `label` is for the progress bar. It fails only for want of descriptors.
    pub fn fetch(&self, build_id: &[u8], artifact: Artifact, label: &Path) -> io::Result<Option<PathBuf>> {
        let directory = self.cache.join(hex::encode(build_id));
        let cached = directory.join(artifact.names().1);
        let is_recent = |time: std::time::SystemTime| time.elapsed().is_ok_and(|age| age < RETRY_AFTER);
        match cached.metadata() {
            _ if build_id.is_empty() => return Ok(None),
            Ok(status) if status.len() > 0 => return Ok(Some(cached)),
            // An empty file records that no server had it.
            Ok(status) if status.modified().is_ok_and(is_recent) => return Ok(None),
            _ if self.recent_failures().contains_key(&cached) => return Ok(None),
            _ => {}
        }

        let bar = self.progress_bar(label);
        let mut is_surely_missing = self.max_bytes == DEFAULT_MAX_BYTES;
        for server in &self.servers {
            if server.is_down() || (server.is_enforcing && !signed::can_check()) {
                is_surely_missing = false;
                continue;
            }
            match self.fetch_from(server, build_id, artifact, &cached, &bar) {
                Ok(Some(path)) => return Ok(Some(path)),
                Ok(None) => is_surely_missing &= !server.is_enforcing,
                Err(error) if error.downcast_ref().is_some_and(is_out_of_descriptors) => {
                    return Err(io::Error::from_raw_os_error(libc::EMFILE));
                }
                Err(error) => {
                    log::debug!("debuginfod failed for {label:?}: {error:#}");
                    self.recent_failures().insert(cached.clone(), Instant::now());
                    is_surely_missing = false;
                }
            }
        }
        if is_surely_missing && let Ok(file) = cache::temporary_file(&directory) {
            let _ = file.persist(cached);
        }
        Ok(None)
    }

    fn progress_bar(&self, label: &Path) -> ProgressBar {
        let style = ProgressStyle::with_template("debuginfod: {msg} {wide_bar} {bytes}/{total_bytes} {elapsed}");
        let name = label.file_name().unwrap_or_default().to_string_lossy().escape_debug().to_string();
        let bar = ProgressBar::no_length().with_style(style.expect("the template is valid")).with_message(name);
        let bar = self.progress.add(bar.with_finish(ProgressFinish::AndClear));
        bar.enable_steady_tick(Duration::from_millis(200));
        bar
    }

    fn fetch_from(
        &self,
        server: &Server,
        build_id: &[u8],
        artifact: Artifact,
        cached: &Path,
        bar: &ProgressBar,
    ) -> Result<Option<PathBuf>> {
        let (id, is_source) = (hex::encode(build_id), matches!(artifact, Artifact::Source(_)));
        // The paths of a private program's source are no business of a server that doesn't know the program.
        if is_source && !server.has_build(&id)? {
            return Ok(None);
        }
        if server.is_enforcing {
            return signed::fetch(&server.url, &id, artifact, &self.cache);
        }
        let Some(body) = server.get(&id, &artifact.names().0)? else { return Ok(None) };
        let Some(file) = self.download(body, &self.cache.join(&id), bar)? else { return Ok(None) };
        let found = Binary::new(file.as_file().try_clone()?, cached.to_owned(), Root::own()?)?;
        ensure!(is_source || found.build_id() == build_id, "it sent another file");
        cache::store(file, cached)?;
        Ok(Some(cached.to_owned()))
    }

    /// `None` if the file is too large.
    fn download(&self, body: ureq::Body, directory: &Path, bar: &ProgressBar) -> Result<Option<NamedTempFile>> {
        bar.set_position(0);
        match body.content_length() {
            Some(length) if length > self.max_bytes => return Ok(None),
            Some(length) => bar.set_length(length),
            None => bar.unset_length(),
        }
        let (mut body, mut file, mut buffer) =
            (body.into_reader(), cache::temporary_file(directory)?, vec![0; 1 << 16]);
        let (mut received, mut goal, mut since) = (0, LEAST_BYTES_PER_TIMEOUT, Instant::now());
        while let length @ 1.. = body.read(&mut buffer)? {
            received += length as u64;
            if received > self.max_bytes {
                return Ok(None);
            }
            if received >= goal {
                (goal, since) = (received + LEAST_BYTES_PER_TIMEOUT, Instant::now());
            }
            ensure!(since.elapsed() < self.timeout, "it sends too slowly");
            file.write_all(&buffer[..length])?;
            bar.set_position(received);
        }
        Ok(Some(file))
    }
}
