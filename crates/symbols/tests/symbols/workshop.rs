//! A scratch directory in which a test builds programs and rearranges their files.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use memline_symbols::{Frame, Locator, ModuleIdentity, Symbols};
use tempfile::TempDir;

pub const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");

/// Position-independent for `mark.c`, and without tail calls so that each caller is on the stack.
pub const FLAGS: &str = "-O2 -fPIE -pie -fno-optimize-sibling-calls -Wl,--build-id";

pub struct Workshop(TempDir);

pub struct Program {
    pub module: ModuleIdentity,
    sites: HashMap<u32, u64>,
}

impl Workshop {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs a shell script here, with `$S` naming the source directory, and returns what it printed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.0).env("S", SOURCES).env_remove("DEBUGINFOD_URLS");
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Builds `bin/app` from one source file. `compiler` can carry flags.
    pub fn build(&self, compiler: &str, source: &str) -> Program {
        let (driver, flags) = compiler.split_once(' ').unwrap_or((compiler, ""));
        self.sh(&format!(
            r#"mkdir -p bin; gcc -fPIE -c "$S/mark.c"
            {driver} {FLAGS} {flags} -c "$S/{source}" -o app.o
            {driver} {FLAGS} {flags} app.o mark.o -o bin/app"#
        ));
        self.run()
    }

    /// Builds `inlined.c` as a stripped `bin/app` with its DWARF in `app.debug`, and keeps `unstripped`.
    pub fn build_stripped(&self) -> Program {
        let program = self.build("gcc -g", "inlined.c");
        self.sh("cp bin/app unstripped; objcopy --only-keep-debug bin/app app.debug; strip bin/app");
        program
    }

    /// Builds a slightly different `inlined.c`, with DWARF.
    pub fn build_other(&self, name: &str) {
        self.sh(&format!(r#"gcc {FLAGS} -g -DOTHER_BUILD "$S/inlined.c" mark.o -o {name}"#));
    }

    pub fn run(&self) -> Program {
        let parse = |line: &str| {
            let (site, svma) = line.split_once(' ').unwrap();
            (site.parse().unwrap(), svma.parse().unwrap())
        };
        Program { sites: self.sh("bin/app").lines().map(parse).collect(), module: self.identify("bin/app") }
    }

    pub fn identify(&self, name: &str) -> ModuleIdentity {
        let id = self.build_id(name);
        let byte = |at| u8::from_str_radix(&id[at..at + 2], 16).unwrap();
        ModuleIdentity {
            path: self.path(name),
            build_id: (0..id.len()).step_by(2).map(byte).collect(),
            stamp: None,
        }
    }

    pub fn build_id(&self, name: &str) -> String {
        self.sh(&format!("LC_ALL=C readelf -n {name} | sed -n 's/.*Build ID: //p'")).trim().to_owned()
    }

    /// Where `file` belongs in a `.build-id` tree.
    pub fn build_id_entry(&self, file: &str) -> String {
        let id = self.build_id(file);
        format!(".build-id/{}/{}.debug", &id[..2], &id[2..])
    }

    /// Moves a file, making the directories on the way.
    pub fn put(&self, from: &str, to: &str) {
        fs::create_dir_all(self.path(to).parent().unwrap()).unwrap();
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    /// A locator with `debug` as its debug directory and no debuginfod.
    pub fn locator(&self) -> Locator {
        Locator::with_variables(vec![self.path("debug")], None, |_| None)
    }

    #[track_caller]
    pub fn open(&self, program: &Program) -> Symbols {
        self.locator().open(&program.module).unwrap()
    }
}

impl Program {
    pub fn site(&self, site: u32) -> u64 {
        self.sites[&site]
    }

    /// The function names at a site, innermost first, joined by ` < `.
    pub fn names(&self, symbols: &Symbols, site: u32) -> String {
        let frames = symbols.frames_at(self.site(site));
        frames.iter().map(|frame| frame.function.as_deref().unwrap_or("?")).collect::<Vec<_>>().join(" < ")
    }

    /// For `inlined.c`: all three frames have the names and lines that the source shows.
    #[track_caller]
    pub fn assert_fully_named(&self, symbols: &Symbols) {
        let calls = [("innermost", "mark(1);"), ("middle", "innermost();"), ("outer", "middle();")];
        let expected = calls.map(|(function, call)| frame(function, "inlined.c", call));
        assert_eq!(symbols.frames_at(self.site(1)), expected, "{:?}", symbols.notes());
    }
}

/// The frame of `function` at the line of `source` that holds `text`.
pub fn frame(function: &str, source: &str, text: &str) -> Frame {
    let path = Path::new(SOURCES).join(source);
    let index = fs::read_to_string(&path).unwrap().lines().position(|line| line.contains(text)).unwrap();
    Frame {
        function: Some(function.into()),
        file: Some(path.display().to_string()),
        line: Some(index as u32 + 1),
    }
}

#[track_caller]
pub fn assert_noted(symbols: &Symbols, text: &str) {
    let notes = symbols.notes();
    assert!(notes.iter().any(|note| note.contains(text)), "no {text:?} in {notes:?}");
}
