//! The manual: its guides do what they say, and its links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Ran, Scratch, in_cgroup, source};

/// Whether `output` has `line`, in which `…` stands for anything.
fn shows(output: &str, line: &str) -> bool {
    let fits = |shown| line.split('…').try_fold(shown, |rest: &str, part| Some(rest.split_once(part)?.1));
    output.lines().any(|shown| fits(shown).is_some())
}

/// Runs each `sh` block of a guide in a copy of `examples`, and looks for each `text` block in the output before it.
fn follow(guide: &str, examples: &str, run: impl Fn(&Scratch, &str) -> Ran) -> Scratch {
    let scratch = Scratch::new();
    scratch.sh(&format!("cp {}/{examples}/* .", source("../../../examples").display())).succeeded();
    let guide = fs::read_to_string(source("../../../docs/guides").join(guide)).unwrap();
    let (mut output, mut checked_lines) = (String::new(), 0);
    for (language, block) in guide.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
    {
        if language == "sh" {
            let ran = run(&scratch, &format!("unset GITHUB_STEP_SUMMARY; set -e; exec 2>&1\n{block}"));
            assert_eq!(ran.status != 0, block.ends_with("# fails\n"), "{block}{}", ran.stdout);
            output = ran.stdout;
        } else if language == "text" {
            block.lines().for_each(|line| assert!(shows(&output, line), "no {line:?} in\n{output}"));
            checked_lines += block.lines().count();
        }
    }
    assert_ne!(checked_lines, 0);
    scratch
}

#[test]
fn the_guide_to_the_gate_holds() {
    let scratch = follow("gate.md", "gate", Scratch::sh);
    scratch.sh("grep 'within budget' summary.md && grep 'failures=\"0\"' memline.xml").succeeded();
}

#[test]
fn the_guide_to_leaks_holds() {
    follow("leak.md", "guides", Scratch::sh);
}

#[test]
fn the_guide_to_peaks_holds() {
    follow("peak.md", "guides", Scratch::sh);
}

#[test]
fn the_guide_to_small_stacks_holds() {
    follow("stacks.md", "guides", Scratch::sh);
}

#[test]
fn the_guide_to_gpu_memory_holds() {
    let pocl = "export OCL_ICD_VENDORS=/etc/OpenCL/vendors/pocl.icd XDG_CACHE_HOME=$PWD/cache";
    follow("gpu.md", "guides", |scratch, block| scratch.sh(&format!("{pocl}; {block}")));
}

#[test]
fn the_guide_to_the_oom_killer_holds() {
    follow("oom.md", "guides", |scratch, block| {
        fs::write(scratch.path("block"), block).unwrap();
        scratch.sh_as_root(&in_cgroup("200M", "bash block"))
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_guide_to_a_growing_server_holds() {
    follow("attach.md", "guides", Scratch::sh_as_root);
}

#[test]
fn every_warning_is_listed() {
    let page = fs::read_to_string(source("../../../docs/warnings.md")).unwrap();
    let is_listed = |code: &&str| page.lines().any(|line| line.starts_with(&format!("| `{code}` |")));
    let codes = memline_analysis::Warning::ALL.iter().map(|warning| warning.code());
    assert_eq!(Vec::from_iter(codes.filter(|code| !is_listed(code))), [""; 0]);
}

fn pages(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension() == Some("md".as_ref())).collect()
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let kept = |letter: &char| letter.is_alphanumeric() || " -_".contains(*letter);
    heading
        .trim_start_matches('#')
        .trim()
        .to_lowercase()
        .chars()
        .filter(kept)
        .collect::<String>()
        .replace(' ', "-")
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let root = source("../../..");
    let readme = fs::read_to_string(root.join("README.md")).unwrap();
    let mut faults = Vec::new();
    for page in ["", "docs", "docs/guides"].into_iter().flat_map(|folder| pages(&root.join(folder))) {
        let name = page.strip_prefix(&root).unwrap().to_str().unwrap();
        if name != "README.md" && !readme.contains(&format!("]({name})")) {
            faults.push(format!("the README lacks {name}"));
        }
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading =
                |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted);
            if !target.exists() || !(wanted.is_empty() || fs::read_to_string(target).is_ok_and(has_heading)) {
                faults.push(format!("{name} links to {link}"));
            }
        }
    }
    assert_eq!(faults, [""; 0]);
}
