//! Downloads: from elfutils' server in a private network, and from a loopback server that misbehaves.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use memline_symbols::{Detail, Locator, Symbols};

use crate::workshop::{Program, Workshop, assert_noted};

/// Gives every request the same reply; with none, it keeps the connection open and says nothing.
struct Server {
    url: String,
    requests: Arc<AtomicUsize>,
}

impl Server {
    fn start(reply: Option<Vec<u8>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(AtomicUsize::new(0));
        let counter = requests.clone();
        thread::spawn(move || {
            let mut held = Vec::new();
            for mut stream in listener.incoming().flatten() {
                counter.fetch_add(1, Ordering::SeqCst);
                BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
                match &reply {
                    // The client may hang up early.
                    Some(reply) => drop(stream.write_all(reply)),
                    None => held.push(stream),
                }
            }
        });
        Self { url, requests }
    }

    fn sending(shop: &Workshop, file: &str) -> Self {
        Self::start(Some(reply("200 OK", &fs::read(shop.path(file)).unwrap())))
    }

    fn requests(&self) -> usize {
        self.requests.load(Ordering::SeqCst)
    }
}

fn reply(status: &str, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

fn open(shop: &Workshop, program: &Program, urls: &str, more: &[(&str, &str)]) -> Symbols {
    let locator = Locator::with_variables(vec![], None, |name| match name {
        "DEBUGINFOD_URLS" => Some(urls.into()),
        "HOME" => Some(shop.path("home").into()),
        _ => more.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into()),
    });
    locator.open(&program.module).unwrap()
}

fn cached_files(shop: &Workshop) -> String {
    shop.sh("mkdir -p home; find home -type f")
}

#[test]
fn servers_are_tried_in_order_and_the_download_is_cached() {
    let shop = Workshop::new();
    let program = shop.build_stripped();
    let (without, with) =
        (Server::start(Some(reply("404 Not Found", b""))), Server::sending(&shop, "app.debug"));
    for _ in 0..2 {
        let symbols = open(&shop, &program, &format!("{} {}/", without.url, with.url), &[]);
        program.assert_fully_named(&symbols);
        assert_eq!((without.requests(), with.requests(), symbols.notes()), (1, 1, vec![]));
    }
    assert_eq!(
        cached_files(&shop),
        format!("home/.cache/debuginfod_client/{}/debuginfo\n", shop.build_id("bin/app"))
    );
}

#[test]
fn the_words_of_a_signature_policy_are_no_servers() {
    let shop = Workshop::new();
    let program = shop.build_stripped();
    let server = Server::sending(&shop, "app.debug");
    for (urls, detail) in [
        ("ima:enforcing ima:ignore".to_owned(), Detail::ExportsOnly),
        (format!("ima:enforcing {}/ ima:ignore ", server.url), Detail::Lines),
    ] {
        let symbols = open(&shop, &program, &urls, &[]);
        assert_eq!((symbols.detail(), symbols.notes()), (detail, vec![]));
    }
}

#[test]
fn a_miss_is_remembered_for_ten_minutes() {
    let shop = Workshop::new();
    let program = shop.build_stripped();
    let server = Server::start(Some(reply("404 Not Found", b"")));
    for (age, requests) in [(9, 1), (11, 1), (0, 2)] {
        assert_eq!(open(&shop, &program, &server.url, &[]).detail(), Detail::ExportsOnly);
        assert_eq!(server.requests(), requests);
        shop.sh(&format!("touch -d '{age} minutes ago' {}", cached_files(&shop)));
    }
}

#[test]
fn a_bad_download_is_noted_and_neither_used_nor_cached() {
    let shop = Workshop::new();
    let program = shop.build_stripped();
    shop.build_other("other");
    let cut_short = reply("200 OK", &fs::read(shop.path("app.debug")).unwrap())[..2000].to_vec();
    for (server, limit, note) in [
        (Server::sending(&shop, "other"), "0", "from another build"),
        (Server::start(Some(cut_short)), "0", "failed"),
        (Server::start(Some(reply("500 Oops", b""))), "0", "status 500"),
        (Server::sending(&shop, "app.debug"), "1000", "DEBUGINFOD_MAXSIZE"),
    ] {
        let url = server.url.replace("://", "://user:secret@");
        let symbols = open(&shop, &program, &url, &[("DEBUGINFOD_MAXSIZE", limit)]);
        assert_eq!((symbols.detail(), cached_files(&shop)), (Detail::ExportsOnly, String::new()));
        assert_noted(&symbols, note);
        assert!(!symbols.notes().concat().contains("secret"));
    }
}

#[test]
fn a_silent_server_is_waited_for_once() {
    let shop = Workshop::new();
    let program = shop.build_stripped();
    let server = Server::start(None);
    for _ in 0..3 {
        assert_noted(&open(&shop, &program, &server.url, &[("DEBUGINFOD_TIMEOUT", "1")]), "timeout");
    }
    assert_eq!(server.requests(), 1);
}

/// Runs the calling test again in a network namespace that has only loopback, because `debuginfod`
/// listens on every address. Returns a workshop in that second run, and `None` once it has passed.
fn in_private_network() -> Option<Workshop> {
    const INSIDE: &str = "MEMLINE_TEST_IN_PRIVATE_NETWORK";
    if env::var_os(INSIDE).is_some() {
        return Some(Workshop::new());
    }
    let outer = Workshop::new();
    let output = Command::new("unshare")
        .args([
            "--map-root-user",
            "--net",
            "sh",
            "-ec",
            r#"PATH="$PATH:/usr/sbin" ip link set lo up; exec "$@""#,
            "sh",
        ])
        .arg(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env_clear()
        .env("PATH", env::var_os("PATH").unwrap())
        .env(INSIDE, "1")
        .env("DEBUGINFOD_URLS", "http://127.0.0.1:8002")
        .env("DEBUGINFOD_CACHE_PATH", outer.path("cache"))
        .env("SSL_CERT_FILE", outer.path("authority.pem"))
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
    None
}

struct Daemon(Child);

impl Daemon {
    fn start(shop: &Workshop, command: &str, is_ready: impl Fn() -> bool) -> Self {
        let mut words = command.split(' ');
        let mut daemon = Command::new(words.next().unwrap());
        daemon.args(words).current_dir(shop.path("")).env_remove("DEBUGINFOD_URLS");
        let daemon = Self(daemon.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        let start = Instant::now();
        while !is_ready() {
            assert!(start.elapsed() < Duration::from_secs(30), "not ready: {command}");
            thread::sleep(Duration::from_millis(50));
        }
        daemon
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn elfutils_serves_a_debug_file_with_its_dwz_file_and_shares_the_cache() {
    let Some(shop) = in_private_network() else { return };
    let program = shop.build("gcc -g", "inlined.c");
    shop.build_other("other");
    shop.sh("dwz -m common.dwz bin/app other; mkdir served; mv common.dwz bin/app served");
    let ids = ["served/app", "served/common.dwz"].map(|file| shop.build_id(file));
    let find = |id| format!("DEBUGINFOD_URLS=http://127.0.0.1:8002 debuginfod-find debuginfo {id}");
    let is_served = |id| {
        let probe = format!(r#"rm -rf probe; DEBUGINFOD_CACHE_PATH="$PWD/probe" {} || true"#, find(id));
        !shop.sh(&probe).is_empty()
    };

    let server =
        Daemon::start(&shop, "debuginfod -p 8002 -d :memory: -F served", || ids.iter().all(is_served));
    program.assert_fully_named(&Locator::new(vec![], None).open(&program.module).unwrap());
    drop(server);
    shop.sh(&format!(r#"cmp served/app "$({})""#, find(&ids[0])));
}

#[test]
fn https_works_with_a_trusted_certificate_only() {
    let Some(shop) = in_private_network() else { return };
    let program = shop.build_stripped();
    shop.put("app.debug", &format!("buildid/{}/debuginfo", shop.build_id("bin/app")));
    shop.sh(r#"new="openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        $new -subj /CN=authority -keyout authority.key -out "$SSL_CERT_FILE"
        $new -subj /CN=server -keyout server.key -out server.pem -CA "$SSL_CERT_FILE" -CAkey authority.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"#);
    let command = "openssl s_server -WWW -accept 127.0.0.1:8443 -cert server.pem -key server.key";
    let _server = Daemon::start(&shop, command, || TcpStream::connect("127.0.0.1:8443").is_ok());

    assert_noted(&open(&shop, &program, "https://localhost:8443", &[]), "certificate");
    program.assert_fully_named(&open(&shop, &program, "https://127.0.0.1:8443", &[]));
}
