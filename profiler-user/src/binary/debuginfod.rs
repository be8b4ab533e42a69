//! A debuginfod client that shares its settings and its cache with gdb and elfutils.

use std::env;
use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown, lchown};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tempfile::NamedTempFile;

use super::Binary;
use crate::sys::files::Root;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);
const DEFAULT_MAX_BYTES: u64 = 8 << 30;
/// A server that sends less than this within the time-out is too slow.
const LEAST_BYTES_PER_TIMEOUT: u64 = 100_000;
/// How long a file that no server has, or a server that failed, is not asked for again.
const RETRY_AFTER: Duration = Duration::from_secs(600);

pub struct Debuginfod {
    servers: Vec<Server>,
    cache: PathBuf,
    agent: ureq::Agent,
    timeout: Duration,
    max_bytes: u64,
    progress: MultiProgress,
}

struct Server {
    url: String,
    failed_at: Mutex<Option<Instant>>,
}

impl Server {
    fn failed_at(&self) -> std::sync::MutexGuard<'_, Option<Instant>> {
        self.failed_at.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn is_down(&self) -> bool {
        self.failed_at().is_some_and(|time| time.elapsed() < RETRY_AFTER)
    }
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

fn cache_directory() -> Option<PathBuf> {
    let setting = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let older = env::home_dir().map(|home| home.join(".debuginfod_client_cache")).filter(|path| path.is_dir());
    let caches = setting("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    std::path::absolute(setting("DEBUGINFOD_CACHE_PATH").or(older).or(Some(caches?.join("debuginfod_client")))?).ok()
}

/// Creates what is missing of a directory. Under `sudo -E` it must stay its user's, not become root's.
fn create_like_parent(directory: &Path) -> Result<fs::Metadata> {
    if let (false, Some(parent)) = (directory.exists(), directory.parent()) {
        let parent = create_like_parent(parent)?;
        fs::create_dir_all(directory).with_context(|| format!("cannot create {directory:?}"))?;
        let _ = lchown(directory, Some(parent.uid()), Some(parent.gid()));
    }
    Ok(directory.metadata()?)
}

fn temporary_file(directory: &Path) -> Result<NamedTempFile> {
    let owner = create_like_parent(directory)?;
    let file = tempfile::Builder::new().permissions(Permissions::from_mode(0o644)).tempfile_in(directory)?;
    let _ = fchown(&file, Some(owner.uid()), Some(owner.gid()));
    Ok(file)
}

impl Debuginfod {
    /// `None` unless `DEBUGINFOD_URLS` names a server.
    pub fn from_environment() -> Result<Option<Self>> {
        let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
        // Words such as `ima:enforcing` are policies, not servers.
        let servers = urls.split_whitespace().filter(|word| !word.starts_with("ima:")).map(|url| {
            let scheme = if url.contains("://") { "" } else { "http://" };
            Server { url: format!("{scheme}{}", url.trim_end_matches('/')), failed_at: Mutex::default() }
        });
        let servers: Vec<_> = servers.collect();
        if servers.is_empty() {
            return Ok(None);
        }
        let seconds = |name| anyhow::Ok(number(name)?.map(|seconds| Duration::from_secs(seconds.min(1 << 24))));
        let timeout = seconds("DEBUGINFOD_TIMEOUT")?.unwrap_or(DEFAULT_TIMEOUT);
        let config = ureq::Agent::config_builder()
            .user_agent(concat!("spent/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(Some(timeout))
            .timeout_connect(Some(timeout))
            .timeout_recv_response(Some(timeout))
            .timeout_per_read(Some(timeout))
            .timeout_global(seconds("DEBUGINFOD_MAXTIME")?);
        Ok(Some(Self {
            servers,
            cache: cache_directory().context("debuginfod has no cache directory; set DEBUGINFOD_CACHE_PATH")?,
            agent: config.build().new_agent(),
            timeout,
            max_bytes: number("DEBUGINFOD_MAXSIZE")?.unwrap_or(DEFAULT_MAX_BYTES),
            progress: MultiProgress::new(),
        }))
    }

    pub fn has_failed(&self) -> bool {
        self.servers.iter().any(Server::is_down)
    }

    /// The file's path in the cache. `label` is for the progress bar.
    pub fn fetch(&self, build_id: &[u8], artifact: Artifact, label: &Path) -> Option<PathBuf> {
        if build_id.is_empty() {
            return None;
        }
        let (id, (url_end, file_name)) = (hex::encode(build_id), artifact.names());
        let directory = self.cache.join(&id);
        let cached = directory.join(file_name);
        match cached.metadata() {
            Ok(status) if status.len() > 0 => return Some(cached),
            // An empty file records that no server had it.
            Ok(status) if status.modified().ok()?.elapsed().is_ok_and(|age| age < RETRY_AFTER) => return None,
            _ => {}
        }
        let style =
            ProgressStyle::with_template("debuginfod: {msg} {wide_bar} {bytes}/{total_bytes} {elapsed}").ok()?;
        let name = label.file_name().unwrap_or_default().to_string_lossy().escape_debug().to_string();
        let bar = ProgressBar::no_length().with_style(style).with_message(name).with_finish(ProgressFinish::AndClear);
        let bar = self.progress.add(bar);
        bar.enable_steady_tick(Duration::from_millis(200));
        for server in self.servers.iter().filter(|server| !server.is_down()) {
            let downloaded = self.download(&format!("{}/buildid/{id}/{url_end}", server.url), &directory, &bar);
            let stored = downloaded.and_then(|file| {
                let Some(file) = file else { return Ok(false) };
                let found = Binary::new(file.reopen()?, cached.clone(), Root::own()?)?;
                ensure!(
                    matches!(artifact, Artifact::Source(_)) || found.build_id() == build_id,
                    "it sent another file"
                );
                file.persist(&cached)?;
                Ok(true)
            });
            match stored {
                Ok(true) => return Some(cached),
                Ok(false) => {}
                Err(error) => {
                    log::debug!("debuginfod failed for {label:?}: {error:#}");
                    *server.failed_at() = Some(Instant::now());
                }
            }
        }
        if !self.has_failed() && self.max_bytes == DEFAULT_MAX_BYTES {
            temporary_file(&directory).ok()?.persist(cached).ok()?;
        }
        None
    }

    /// `None` if the server doesn't have the file, or if it is too large.
    fn download(&self, url: &str, directory: &Path, bar: &ProgressBar) -> Result<Option<NamedTempFile>> {
        let body = match self.agent.get(url).call() {
            Err(ureq::Error::StatusCode(404)) => return Ok(None),
            response => response?.into_body(),
        };
        bar.set_position(0);
        match body.content_length() {
            Some(length) if length > self.max_bytes => return Ok(None),
            Some(length) => bar.set_length(length),
            None => bar.unset_length(),
        }
        let (mut body, mut file, mut buffer) = (body.into_reader(), temporary_file(directory)?, vec![0; 1 << 16]);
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
