//! A scratch folder in which to build programs, run memline and read its reports.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const MEMLINE: &str = env!("CARGO_BIN_EXE_memline");

/// A path in this crate's `tests` folder.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(path)
}

/// What a command did.
#[derive(Debug, PartialEq)]
pub struct Ran {
    /// As a shell shows it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, 0, "{self:#?}");
        self
    }

    /// Asserts the status, and that standard error has `message`.
    #[track_caller]
    pub fn said(self, status: i32, message: &str) -> Self {
        assert!(
            self.status == status && self.stderr.contains(message),
            "wanted {status} and {message:?}: {self:#?}"
        );
        self
    }
}

pub fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let status = output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap());
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran { status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o755)).unwrap();
        Self(folder)
    }

    /// A folder in which `./program` has been built from a file of `tests/programs`.
    pub fn with(program: &str) -> Self {
        let scratch = Self::new();
        scratch.compile(&source(&format!("programs/{program}")), &["-o", "program", "-pthread"]);
        scratch
    }

    /// A folder in which `./profile` is a copy of one in `tests/samples`.
    pub fn with_sample(name: &str) -> Self {
        let scratch = Self::new();
        run(scratch.command("cp").arg("-r").arg(source("samples").join(name)).arg("profile")).succeeded();
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn compile(&self, source: &Path, flags: &[impl AsRef<OsStr>]) {
        let compiler = if source.extension() == Some("cpp".as_ref()) { "g++" } else { "gcc" };
        run(self.command(compiler).args(["-O2", "-g"]).arg(source).args(flags).arg("-ldl")).succeeded();
    }

    /// A command that runs here, with memline on its `PATH` and its live files in the folder.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let path =
            format!("{}:{}", Path::new(MEMLINE).parent().unwrap().display(), std::env::var("PATH").unwrap());
        command.current_dir(&self.0).env("PATH", path).env("TMPDIR", self.0.path());
        for name in ["DEBUGINFOD_URLS", "LD_LIBRARY_PATH", "CLICOLOR_FORCE"] {
            command.env_remove(name);
        }
        command
    }

    /// Runs a shell script, and gives up on it after two minutes.
    pub fn sh(&self, script: &str) -> Ran {
        run(self.command("timeout").args(["-s", "KILL", "120", "bash", "-c", script]))
    }

    /// Runs a shell script as root, through `sudo` if need be, and leaves its files to the caller.
    pub fn sh_as_root(&self, script: &str) -> Ran {
        if rustix::process::geteuid().is_root() {
            return self.sh(script);
        }
        std::fs::write(self.path("script"), script).unwrap();
        self.sh(
            r#"sudo -n env "PATH=$PATH" bash script; status=$?; sudo -n chown -R "$(id -u)" .; exit $status"#,
        )
    }

    /// Profiles `command` into `./profile`.
    pub fn profile(&self, command: &str) -> Ran {
        self.sh(&format!("memline run -o profile -- {command}"))
    }

    /// The whole JSON report of `./profile`.
    #[track_caller]
    pub fn report(&self) -> Report {
        self.report_with("--top all")
    }

    #[track_caller]
    pub fn report_with(&self, options: &str) -> Report {
        Report(
            serde_json::from_str(
                &self.sh(&format!("memline report profile --format json {options}")).succeeded().stdout,
            )
            .unwrap(),
        )
    }

    /// The files in the folder or below it whose names match `pattern`.
    pub fn find(&self, pattern: &str) -> Vec<String> {
        self.sh(&format!("find . -name '{pattern}' | sort"))
            .succeeded()
            .stdout
            .lines()
            .map(str::to_owned)
            .collect()
    }
}

/// A script for root that runs `command` in a new memory cgroup with this `limit`, and no swap.
///
/// While the OOM killer's victim is exiting, the kernel may kill any other process of the cgroup that needs a page. If it
/// has done so, `./profile` is removed and the command runs again.
pub fn in_cgroup(limit: &str, command: &str) -> String {
    format!(
        r#"own=$(sed -n 's/^[0-9]*:memory://p' /proc/self/cgroup)
        if [ -n "$own" ]; then
            group=/sys/fs/cgroup/memory$own/memline-test-$$; limits="memory.limit_in_bytes memory.memsw.limit_in_bytes"
        else
            group=/sys/fs/cgroup/memline-test-$$; limits=memory.max
        fi
        for attempt in 1 2 3 4; do
            mkdir $group || exit
            for file in $limits; do echo {limit} > $group/$file; done
            echo 0 2> /dev/null > $group/memory.swap.max
            (echo $BASHPID > $group/cgroup.procs; exec {command})
            status=$?
            kills=$(sed -n 's/^oom_kill //p' $group/memory.oom_control $group/memory.events 2> /dev/null)
            until rmdir $group 2> /dev/null; do sleep 0.02; done
            [ "$kills" -gt 1 ] || break
            memline report profile > /dev/null; rm -r profile
        done
        exit $status"#
    )
}

pub struct Report(pub Value);

pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a number"))
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

/// The names in the stack of a site, with `?` for those that are missing.
pub fn functions(site: &Value) -> Vec<&str> {
    list(&site["frames"]).iter().map(|frame| frame["function"].as_str().unwrap_or("?")).collect()
}

/// The function that called the allocator, looking through what was inlined into it.
pub fn owner(site: &Value) -> &str {
    let frame = list(&site["frames"]).iter().find(|frame| frame["inlined"] == false);
    frame.and_then(|frame| frame["function"].as_str()?.split('(').next()).unwrap_or("?")
}

impl Report {
    pub fn processes(&self) -> &[Value] {
        list(&self.0["processes"])
    }

    /// The heap figures of the only process.
    #[track_caller]
    pub fn heap(&self) -> &Value {
        assert_eq!(self.processes().len(), 1);
        &self.processes()[0]["memory"]["heap"]
    }

    pub fn sites(&self, kind: &str) -> Vec<&Value> {
        list(&self.0["sites"]).iter().filter(|site| site["kind"] == kind).collect()
    }

    /// The sum of `field` over the sites of `kind` that `function` owns.
    pub fn sum_of(&self, kind: &str, function: &str, field: &str) -> u64 {
        self.sites(kind).iter().filter(|site| owner(site) == function).map(|site| number(&site[field])).sum()
    }

    pub fn sum(&self, function: &str, field: &str) -> u64 {
        self.sum_of("heap", function, field)
    }

    pub fn warns(&self, code: &str) -> bool {
        list(&self.0["warnings"]).iter().any(|warning| warning["code"] == code)
    }

    #[track_caller]
    pub fn assert_complete(&self) -> &Self {
        assert_eq!(self.0["complete"], true, "{}", self.0["warnings"]);
        self
    }

    #[track_caller]
    pub fn assert_misses(&self, code: &str) -> &Self {
        assert!(self.0["complete"] == false && self.warns(code), "wanted {code}: {}", self.0["warnings"]);
        self
    }

    /// Asserts that the sites add up to the processes' figures.
    #[track_caller]
    pub fn assert_consistent(&self) -> &Self {
        let fields =
            [("at_peak_bytes", "peak_bytes"), ("live_bytes", "live_bytes"), ("allocations", "allocations")];
        for (kind, (of_site, of_process)) in
            ["heap", "mapped"].into_iter().flat_map(|kind| fields.map(|field| (kind, field)))
        {
            let sites: u64 = self.sites(kind).iter().map(|site| number(&site[of_site])).sum();
            let processes: u64 = self
                .processes()
                .iter()
                .filter_map(|process| process["memory"][kind][of_process].as_u64())
                .sum();
            assert_eq!(sites, processes, "{kind} {of_site}");
        }
        self
    }

    /// How each process ended, in the order in which they began.
    pub fn endings(&self) -> Vec<String> {
        let ending = |process: &Value| {
            let detail = process["exit_code"].as_u64().or(process["signal"].as_u64());
            process["ended"].as_str().unwrap().to_owned()
                + &detail.map(|detail| format!(" {detail}")).unwrap_or_default()
        };
        self.processes().iter().map(ending).collect()
    }
}

/// `memline run` on `programs/obedient.c`, in a process group of its own.
pub struct Session {
    pub memline: Child,
    pub program_pid: u32,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Session {
    pub fn start(scratch: &Scratch, options: &[&str]) -> Self {
        let mut command = scratch.command(MEMLINE);
        command.args(["run", "-o", "profile"]).args(options).arg("./program").process_group(0);
        let mut memline =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (input, output) = (memline.stdin.take().unwrap(), BufReader::new(memline.stdout.take().unwrap()));
        let mut session = Self { memline, program_pid: 0, input, output };
        session.program_pid = session.answer();
        // memline writes this once it is looking after the program.
        eventually(|| !scratch.find("*.run").is_empty());
        session
    }

    fn answer(&mut self) -> u32 {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim().parse().unwrap()
    }

    pub fn ask(&mut self, order: char) -> u32 {
        write!(self.input, "{order}").unwrap();
        self.answer()
    }

    /// Has the program exit, waits until it is gone, and returns memline's exit code.
    pub fn finish(mut self) -> Option<i32> {
        let _ = write!(self.input, "q");
        eventually(|| matches!(state(self.program_pid), None | Some('Z')));
        self.memline.wait().unwrap().code()
    }
}

/// The letter for the state of a process, if there is one with that number.
pub fn state(pid: u32) -> Option<char> {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit(") ").next()?.chars().next()
}

/// Sends a signal to a process, or to a group if `target` starts with a minus.
pub fn kill(signal: &str, target: impl ToString) {
    run(Command::new("bash").args(["-c", &format!("kill -{signal} -- {}", target.to_string())])).succeeded();
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}
