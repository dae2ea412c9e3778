//! The layers of the code: the table of crates in `docs/architecture.md`, and the imports inside each crate.

mod imports;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
use serde_json::Value;

use self::imports::{Crate, Imports, ROOT};
use crate::support::{list, run};

/// The recorder's modules, from the lowest up.
const RECORDER_LAYERS: [&str; 7] = ["os", "elf", "tracker", "observers", "sources", "leaks", "exports"];

fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The rows of the table of crates: each one's folder, and the folders of those that it depends on.
fn documented_crates() -> Vec<(String, BTreeSet<String>)> {
    let page = std::fs::read_to_string(workspace().join("docs/architecture.md")).unwrap();
    let rows = page.lines().skip_while(|&line| line != "| Crate | Job | Depends on |").skip(2);
    let row = |line: &str| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        (cells[1].replace('`', ""), cells[3].split_terminator(", ").map(str::to_owned).collect())
    };
    rows.take_while(|line| line.starts_with('|')).map(row).collect()
}

/// The same from Cargo, with the dependencies of build scripts and without those of tests.
fn real_crates() -> BTreeMap<String, BTreeSet<String>> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--offline", "--format-version=1"]).current_dir(workspace());
    let metadata: Value = serde_json::from_str(&run(&mut cargo).succeeded().stdout).unwrap();
    let folder = |path: &str| path.trim_end_matches("/Cargo.toml").rsplit('/').next().unwrap().to_owned();
    let package = |package: &Value| {
        let needed = list(&package["dependencies"]).iter().filter(|dependency| dependency["kind"] != "dev");
        let own = needed.filter_map(|dependency| dependency["path"].as_str());
        (folder(package["manifest_path"].as_str().unwrap()), own.map(folder).collect())
    };
    list(&metadata["packages"]).iter().map(package).collect()
}

fn source_of(folder: &str) -> Crate {
    Crate::read(&workspace().join("crates").join(folder).join("src"))
}

/// Each import that is part of a cycle, as `FROM -> TO (NAME)`.
fn cyclic_imports(imports: &Imports) -> Vec<String> {
    let mut graph = DiGraph::<&String, &String>::new();
    let nodes: BTreeMap<_, _> = imports.keys().map(|module| (module, graph.add_node(module))).collect();
    for (from, imported) in imports {
        imported.iter().for_each(|(to, name)| _ = graph.add_edge(nodes[from], nodes[to], name));
    }
    let groups = kosaraju_scc(&graph);
    let edges = graph.raw_edges().iter().filter(|edge| {
        groups.iter().any(|group| group.contains(&edge.source()) && group.contains(&edge.target()))
    });
    edges
        .map(|edge| format!("{} -> {} ({})", graph[edge.source()], graph[edge.target()], edge.weight))
        .collect()
}

#[test]
fn the_table_has_each_crate_with_its_dependencies_and_below_them() {
    let (mut real, mut above) = (real_crates(), BTreeSet::new());
    for (name, dependencies) in documented_crates() {
        assert_eq!(
            real.remove(&name).as_ref(),
            Some(&dependencies),
            "Cargo and the table differ on `{name}`"
        );
        assert!(dependencies.is_subset(&above), "`{name}` is listed above one of its dependencies");
        above.insert(name);
    }
    assert_eq!(real, BTreeMap::new(), "the table lacks these");
}

#[test]
fn no_crates_modules_import_each_other() {
    // The recorder has the stricter test below.
    let mut cycles = Vec::new();
    for name in real_crates().into_keys().filter(|name| name != "recorder") {
        cycles.extend(
            cyclic_imports(&source_of(&name).imports()).iter().map(|import| format!("{name}: {import}")),
        );
    }
    assert!(cycles.is_empty(), "these imports form cycles:\n{}", cycles.join("\n"));
}

#[test]
fn no_import_of_the_recorder_points_upward() {
    let mut imports = source_of("recorder").imports();
    // The root tells the tracker which types implement its traits for the layers above.
    imports.remove(ROOT);
    imports.get_mut("tracker").unwrap().remove(ROOT);
    for (height, layer) in RECORDER_LAYERS.into_iter().enumerate() {
        for (other, name) in imports.remove(layer).unwrap() {
            assert!(
                RECORDER_LAYERS[..height].contains(&other.as_str()),
                "`{layer}` imports `{name}` from `{other}`"
            );
        }
    }
    assert_eq!(imports, Imports::new(), "these modules are in no layer");
}

#[test]
fn only_the_recorders_top_layer_exports_symbols() {
    let recorder = source_of("recorder");
    // `os` defines the macros, and has the attribute in their bodies.
    for exporting in ["no_mangle", "export_observer", "export_throwing", "export_variadic"] {
        assert_eq!(recorder.mentioning(exporting), ["exports", "os"], "{exporting}");
    }
    // The tracker makes one stub with no symbol, for its handler of stack overflows.
    assert_eq!(recorder.mentioning("export_with_caller"), ["exports", "os", "tracker"]);
}

#[test]
fn a_cycle_is_found_however_its_imports_are_written() {
    let cycle = |root: &str, low: &str| {
        let files = [
            ("lib.rs", root),
            (
                "high.rs",
                "use crate::low::inner; pub struct High; macro_rules! shout { () => {} } declare!(Made);",
            ),
            ("low/mod.rs", "pub mod inner; #[cfg(test)] mod tests;"),
            ("low/tests.rs", "use crate::high;"),
            ("low/inner.rs", low),
        ];
        !cyclic_imports(&Crate::new(files.map(|(file, text)| (file.into(), text.into()))).imports())
            .is_empty()
    };
    for (root, low) in [
        ("", "use crate::high::High;"),
        ("", "use crate::{low, high::{self}};"),
        ("", "fn f(_: super::super::high::High) {}"),
        ("", "mod deeper { use super::super::super::high; }"),
        ("", "macro_rules! m { () => { $crate::high::f() } }"),
        ("", "fn f() { shout!() }"),
        ("", "#[cfg(test)] fn f() {} mod real { use crate::high; }"),
        ("pub use high::High;", "use crate::High;"),
        ("pub use self::high::High as Other;", "use crate::Other;"),
        ("pub use high::*;", "use crate::High;"),
        ("pub use high::*;", "use crate::Made;"),
        ("pub struct Root(high::High);", "use crate::Root;"),
    ] {
        assert!(cycle(root, low), "{root} {low}");
    }
    for (root, low) in [
        ("pub use high::*;", "use super::high; pub(crate) fn f() {}"),
        ("", "/// See [`crate::high`].\nconst TEXT: &str = \"crate::high\";"),
        ("", "#[cfg(test)] mod tests { use crate::high; }"),
        ("pub use other::High;", "use crate::High;"),
        ("pub use high::High; pub struct Root;", "use crate::Root;"),
    ] {
        assert!(!cycle(root, low), "{root} {low}");
    }
}
