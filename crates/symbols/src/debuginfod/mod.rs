//! Downloads debug files by build-id from the servers in `DEBUGINFOD_URLS`.

mod cache;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use ureq::Agent;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use self::cache::Cache;
use crate::elf::Elf;
use crate::notes::Notes;
use crate::search_path::hex;

const DEFAULT_TIMEOUT_SECONDS: u32 = 90;

/// The servers that have failed in this process, each with the reason. The lock is held during a
/// download, so that threads do not each wait for the same dead server.
static DEAD_SERVERS: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

type Variables<'a> = &'a dyn Fn(&str) -> Option<OsString>;

pub(crate) struct Debuginfod {
    servers: Vec<String>,
    cache: Option<Cache>,
    /// The longest wait for a connection or for more bytes.
    timeout: Option<Duration>,
    max_time: Option<Duration>,
    max_bytes: Option<u64>,
    /// Made on the first download, because it reads the system's certificates.
    agent: OnceLock<Agent>,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("does not have the file")]
    NotFound,
    #[error("failed ({0})")]
    Dead(String),
    #[error("answered with status {0}")]
    Status(u16),
    #[error("sent a file that is damaged or from another build")]
    WrongFile,
    #[error("has a file larger than DEBUGINFOD_MAXSIZE")]
    TooLarge,
    #[error("has a file that could not be written to the cache ({0})")]
    Cache(#[from] io::Error),
}

impl Debuginfod {
    /// `None` unless the user has named a server.
    pub fn configured_by(variable: Variables) -> Option<Self> {
        let urls = variable("DEBUGINFOD_URLS")?.into_string().ok()?;
        // elfutils takes words such as `ima:enforcing` as the policy on signatures for the servers that follow.
        let urls = urls.split_whitespace().filter(|word| !word.starts_with("ima:"));
        let servers: Vec<_> = urls.map(|url| url.trim_end_matches('/').to_owned()).collect();
        let number = |name| variable(name)?.to_str()?.trim().parse::<i64>().ok();
        // Zero and negative numbers mean no limit. The cap keeps deadlines from overflowing.
        let positive = |number: i64| u64::try_from(number).ok().filter(|&number| number > 0);
        let seconds =
            |number| positive(number).map(|number| Duration::from_secs(number.min(u32::MAX.into())));
        (!servers.is_empty()).then(|| Self {
            servers,
            cache: Cache::configured_by(variable),
            timeout: seconds(number("DEBUGINFOD_TIMEOUT").unwrap_or(DEFAULT_TIMEOUT_SECONDS.into())),
            max_time: number("DEBUGINFOD_MAXTIME").and_then(seconds),
            max_bytes: number("DEBUGINFOD_MAXSIZE").and_then(positive),
            agent: OnceLock::new(),
        })
    }

    /// The debug file for which `id_of` gives `id`, from the cache or the first server that has it.
    pub fn debug_file(&self, id: &[u8], id_of: fn(&Elf) -> &[u8], notes: &Notes) -> Option<Elf> {
        let Some(cache) = &self.cache else {
            notes.add("debuginfod needs DEBUGINFOD_CACHE_PATH or HOME to be set".into());
            return None;
        };
        let open_checked = |path: &_| Elf::open(path).ok().filter(|file| id_of(file) == id);
        if let Some(cached) = open_checked(&cache.entry(id)) {
            return Some(cached);
        }
        if cache.is_recent_miss(id) {
            return None;
        }

        let fetch = |server| {
            let body = self.request(server, id)?;
            let mut download = cache.start_entry(id)?;
            self.receive(body, &mut download)?;
            open_checked(download.path()).ok_or(Failure::WrongFile)?;
            download.persist(cache.entry(id)).map_err(io::Error::from)?;
            open_checked(&cache.entry(id)).ok_or(Failure::WrongFile)
        };
        let mut dead_servers = DEAD_SERVERS.lock().unwrap_or_else(PoisonError::into_inner);
        let mut all_said_no = true;
        for server in &self.servers {
            let known = dead_servers.get(server).cloned().map(Failure::Dead);
            match known.map_or_else(|| fetch(server), Err) {
                Ok(file) => return Some(file),
                Err(Failure::NotFound) => {}
                Err(failure) => {
                    all_said_no = false;
                    notes.add(format!("the debuginfod server {} {failure}", without_credentials(server)));
                    if let Failure::Dead(reason) = failure {
                        dead_servers.insert(server.clone(), reason);
                    }
                }
            }
        }
        if all_said_no {
            cache.record_miss(id);
        }
        None
    }

    fn request(&self, server: &str, id: &[u8]) -> Result<ureq::Body, Failure> {
        if !server.starts_with("http://") && !server.starts_with("https://") {
            return Err(Failure::Dead("only http and https are supported".into()));
        }
        let agent = self.agent.get_or_init(|| self.new_agent());
        match agent.get(format!("{server}/buildid/{}/debuginfo", hex(id))).call() {
            Ok(response) => Ok(response.into_body()),
            Err(ureq::Error::StatusCode(404)) => Err(Failure::NotFound),
            // A proxy answers with these in place of a server that it cannot reach.
            Err(ureq::Error::StatusCode(status @ (502 | 504))) => {
                Err(Failure::Dead(format!("status {status}")))
            }
            Err(ureq::Error::StatusCode(status)) => Err(Failure::Status(status)),
            Err(error) => Err(Failure::Dead(error.to_string())),
        }
    }

    /// Not `io::copy`, which would not tell a failing server from a full disk.
    fn receive(&self, body: ureq::Body, file: &mut impl Write) -> Result<(), Failure> {
        let mut room = self.max_bytes.unwrap_or(u64::MAX);
        if body.content_length().is_some_and(|length| length > room) {
            return Err(Failure::TooLarge);
        }
        let mut reader = body.into_reader();
        let mut buffer = vec![0; 1 << 16];
        loop {
            let count = match reader.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Ok(count) => count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(Failure::Dead(error.to_string())),
            };
            room = room.checked_sub(count as u64).ok_or(Failure::TooLarge)?;
            file.write_all(&buffer[..count])?;
        }
    }

    fn new_agent(&self) -> Agent {
        // The system's roots, not a built-in list: company servers are often signed by a private authority.
        let roots = rustls_native_certs::load_native_certs().certs;
        let roots: Vec<_> = roots.iter().map(|root| Certificate::from_der(root).to_owned()).collect();
        // rustls discourages ring for lacking post-quantum key exchange. It builds far quicker than aws-lc.
        #[allow(deprecated)]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(provider))
            .root_certs(RootCerts::new_with_certs(&roots))
            .build();
        Agent::config_builder()
            .tls_config(tls)
            .user_agent(concat!("memline/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(self.timeout)
            .timeout_connect(self.timeout)
            .timeout_per_read(self.timeout)
            .timeout_per_write(self.timeout)
            .timeout_global(self.max_time)
            // A kept connection that the server has since closed would make a live server look dead.
            .max_idle_connections(0)
            .build()
            .into()
    }
}

/// Notes are stored in profiles, which get shared.
fn without_credentials(url: &str) -> String {
    match (url.split_once("://"), url.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, host))) => format!("{scheme}://{host}"),
        (None, Some((_, host))) => host.to_owned(),
        (_, None) => url.to_owned(),
    }
}
